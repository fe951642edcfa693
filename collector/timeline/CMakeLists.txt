add_library(timeline STATIC gpu_history.cc idle.cc job_loops.cc silence.cc stacks.cc step_history.cc stretch.cc
  timeline.cc transfers.cc)
target_link_libraries(timeline PUBLIC common)
