add_executable(ranks_tests group_watcher_test.cc job_alerts_test.cc joined_jobs_test.cc one_alert_test.cc
  many_alerts_test.cc straggler_test.cc waits_test.cc)
target_link_libraries(ranks_tests PRIVATE catch_main joined_jobs live)
add_test(NAME ranks_tests COMMAND ranks_tests)
