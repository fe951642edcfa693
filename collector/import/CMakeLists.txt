stallwatch_library(import *.cc)
target_link_libraries(import PUBLIC trace PRIVATE steps simdjson::simdjson ZLIB::ZLIB)
