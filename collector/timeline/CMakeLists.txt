add_library(timeline STATIC gpu_history.cc idle.cc silence.cc stacks.cc step_history.cc stretch.cc timeline.cc)
target_link_libraries(timeline PUBLIC common)
