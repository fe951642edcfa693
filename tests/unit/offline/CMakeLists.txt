find_package(ZLIB REQUIRED)
add_executable(offline_tests gpu_step_assembler_test.cc import_test.cc job_traces_test.cc report_test.cc trace_test.cc)
target_link_libraries(offline_tests PRIVATE catch_main ingest report ZLIB::ZLIB)
add_test(NAME offline_tests COMMAND offline_tests)
