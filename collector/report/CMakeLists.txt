# The offline commands' work. The collector that every job starts links none of it.
file(READ page.css PAGE_STYLE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.css)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/page_style.h @ONLY
  CONTENT "inline constexpr const char* kPageStyle = R\"css(@PAGE_STYLE@)css\";\n")

add_library(report STATIC
  charts.cc
  diff.cc
  document.cc
  flame_graph.cc
  hot_spots.cc
  html_report.cc
  perfetto_export.cc
  perfetto_writer.cc
  run_data.cc
  sections.cc
  step_series.cc
  text_report.cc
  top_view.cc)
target_include_directories(report SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(report PUBLIC import output)
