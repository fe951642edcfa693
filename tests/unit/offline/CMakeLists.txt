find_package(ZLIB REQUIRED)
add_executable(offline_tests
  gpu_step_assembler_test.cc import_test.cc job_traces_test.cc record_secrets_test.cc report_test.cc run_folder_test.cc
  secrets_test.cc trace_test.cc)
set_source_files_properties(record_secrets_test.cc PROPERTIES
  COMPILE_DEFINITIONS STALLWATCH_PROTO_FOLDER="${PROJECT_SOURCE_DIR}/proto")
target_link_libraries(offline_tests PRIVATE catch_main ingest report ZLIB::ZLIB)
add_test(NAME offline_tests COMMAND offline_tests)
