add_executable(live_tests kernel_figures_test.cc listener_test.cc source_lines_test.cc source_loops_test.cc
  stack_budget_test.cc)
target_link_libraries(live_tests PRIVATE catch_main observe)
add_test(NAME live_tests COMMAND live_tests)
