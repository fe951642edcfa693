add_subdirectory(stallwatch)
if(STALLWATCH_BUILD_TESTS)
  add_subdirectory(benchmarks)
endif()
