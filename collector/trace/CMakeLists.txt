add_library(trace STATIC run_folder.cc trace_reader.cc trace_writer.cc)
target_link_libraries(trace PUBLIC common PRIVATE PkgConfig::zstd)
