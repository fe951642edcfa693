add_library(observe STATIC
  activity_meters.cc
  death_watch.cc
  kernel_files.cc
  native_stack.cc
  proc.cc
  process_memory.cc
  python_stacks.cc
  resources.cc
  sockets.cc)
target_link_libraries(observe PUBLIC ingest PRIVATE PkgConfig::unwind Threads::Threads)
