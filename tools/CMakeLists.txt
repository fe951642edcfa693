add_subdirectory(doctor)
if(STALLWATCH_BUILD_TESTS)
  add_subdirectory(benchmarks)
endif()
