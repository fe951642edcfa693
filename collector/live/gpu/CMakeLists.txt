add_library(live_gpu STATIC gpu_monitor.cc kernel_table.cc kernel_time_policy.cc launch_meter.cc process_gpu.cc)
target_link_libraries(live_gpu PUBLIC ingest gpu_facts Threads::Threads)
