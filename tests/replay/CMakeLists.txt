add_executable(stallwatch-replay replay.cc)
target_link_libraries(stallwatch-replay PRIVATE joined_jobs live)
target_compile_options(stallwatch-replay PRIVATE -O0)
set_target_properties(stallwatch-replay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
