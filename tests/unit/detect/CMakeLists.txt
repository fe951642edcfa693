add_executable(detect_tests host_detectors_test.cc many_findings_test.cc step_assembler_test.cc)
target_link_libraries(detect_tests PRIVATE catch_main detect ingest output)
add_test(NAME detect_tests COMMAND detect_tests)
