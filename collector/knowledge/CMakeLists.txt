stallwatch_library(knowledge *.cc)
target_link_libraries(knowledge PUBLIC base PRIVATE cuda_headers)
