add_library(import STATIC
  definitions.cc
  host_phases.cc
  input.cc
  json_stream.cc
  profiler_import.cc
  profiler_parser.cc
  rank_records.cc
  stack_track.cc)
target_link_libraries(import PUBLIC trace PRIVATE ingest simdjson::simdjson ZLIB::ZLIB)
