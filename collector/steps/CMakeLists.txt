stallwatch_library(steps *.cc)
target_link_libraries(steps PUBLIC knowledge)
