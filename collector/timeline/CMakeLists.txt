stallwatch_library(timeline *.cc)
target_link_libraries(timeline PUBLIC knowledge)
