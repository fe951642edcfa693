add_library(output STATIC
  catalog.cc
  finding_text.cc
  json_report.cc
  stacks_text.cc
  summary.cc
)
target_link_libraries(output PUBLIC detect PRIVATE nlohmann_json::nlohmann_json)
