add_library(ingest STATIC
  gpu_step_assembler.cc
  group_watcher.cc
  listener.cc
  phase_splitter.cc
  ring_merger.cc
  ring_reader.cc
  ring_stacks.cc
  setup_watch.cc
  source_lines.cc
  source_loops.cc
  stack_table.cc
  step_assembler.cc
  step_candidates.cc
  step_totals.cc
  training_threads.cc
  update_watch.cc)
target_link_libraries(ingest PUBLIC common)
