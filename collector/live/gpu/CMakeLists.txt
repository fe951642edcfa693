add_library(live_gpu STATIC
  gpu_monitor.cc gpu_watcher.cc kernel_table.cc kernel_time_policy.cc launch_meter.cc timing_plan.cc)
target_link_libraries(live_gpu PUBLIC ingest gpu_facts Threads::Threads)
