add_library(trace STATIC
  chunk_file.cc
  job_traces.cc merge.cc
  renumbering.cc
  run_folder.cc
  trace_head.cc
  trace_reader.cc
  trace_writer.cc)
target_link_libraries(trace PUBLIC common PRIVATE PkgConfig::zstd)
