add_library(observe STATIC
  activity_meters.cc
  native_stack.cc
  proc.cc
  process_memory.cc
  python_stacks.cc)
target_link_libraries(observe PUBLIC ingest PRIVATE PkgConfig::unwind)
