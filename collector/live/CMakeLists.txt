add_subdirectory(gpu)

add_library(live STATIC
  alert_hooks.cc
  collector.cc
  console.cc
  consoles.cc
  evidence.cc
  freeze_watch.cc
  job.cc
  pulse_meter.cc
  recorder.cc
  reporter.cc
  run_files.cc
  sampler.cc
  stuck_killer.cc
  uplink/job_alerts.cc
  uplink/relay_process.cc
  uplink/server_link.cc
  uplink/uplink.cc
  watched_process.cc
)
target_link_libraries(live PUBLIC observe output trace live_gpu Threads::Threads)

add_executable(stallwatch-collector main.cc)
target_link_libraries(stallwatch-collector PRIVATE live)
set_target_properties(stallwatch-collector PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS stallwatch-collector RUNTIME DESTINATION ${CMAKE_INSTALL_LIBEXECDIR})
