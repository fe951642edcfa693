stallwatch_library(base *.cc)
target_link_libraries(base PRIVATE secret_search)
target_link_libraries(base PUBLIC records Threads::Threads
  absl::btree absl::flat_hash_map absl::flat_hash_set absl::status absl::statusor absl::str_format absl::strings absl::time)
target_compile_definitions(base PUBLIC STALLWATCH_VERSION="${PROJECT_VERSION}")
