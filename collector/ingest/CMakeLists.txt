add_library(ingest STATIC
  gpu_step_assembler.cc
  group_watcher.cc
  listener.cc
  phase_splitter.cc
  ring_reader.cc
  stack_table.cc
  step_assembler.cc
  step_totals.cc)
target_link_libraries(ingest PUBLIC common)
