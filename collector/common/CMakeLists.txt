add_library(common STATIC background_thread.cc code_places.cc file.cc record_secrets.cc secrets.cc settings.cc
  stack_numbering.cc text.cc thresholds.cc)
target_link_libraries(common PRIVATE secret_search)
target_link_libraries(common PUBLIC records Threads::Threads
  absl::btree absl::flat_hash_map absl::flat_hash_set absl::status absl::statusor absl::str_format absl::strings absl::time)
target_compile_definitions(common PUBLIC STALLWATCH_VERSION="${PROJECT_VERSION}")
