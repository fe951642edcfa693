# Tests compile three times as fast so, and the code under test keeps its own flags.
add_compile_options(-O0)

find_package(Catch2 REQUIRED)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  add_library(catch_main INTERFACE)
  target_link_libraries(catch_main INTERFACE Catch2::Catch2WithMain)
else()
  add_library(catch_main STATIC catch_main.cc)
  target_link_libraries(catch_main PUBLIC Catch2::Catch2)
endif()

add_subdirectory(core)
add_subdirectory(gpu)
add_subdirectory(live)
add_subdirectory(offline)
add_subdirectory(detect)
add_subdirectory(ranks)
