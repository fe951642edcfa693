stallwatch_library(import *.cc)
target_link_libraries(import PUBLIC trace PRIVATE steps nlohmann_json::nlohmann_json simdjson::simdjson ZLIB::ZLIB)
