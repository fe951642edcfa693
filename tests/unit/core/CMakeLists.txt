add_library(random_job STATIC random_job.cc)
target_link_libraries(random_job PUBLIC ingest)

add_executable(core_tests
  checked_memory_test.cc line_table_test.cc numbers_test.cc properties_test.cc ring_test.cc shim_records_test.cc
  stack_numbering_test.cc stacks_test.cc step_clock_test.cc)
target_link_libraries(core_tests PRIVATE catch_main output random_job shim_records trace Threads::Threads)
add_test(NAME core_tests COMMAND core_tests)
