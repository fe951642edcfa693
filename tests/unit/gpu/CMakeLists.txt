add_executable(gpu_tests fat_binary_test.cc kernel_name_test.cc nvml_test.cc)
target_link_libraries(gpu_tests PRIVATE catch_main gpu_facts cuda_headers ${CMAKE_DL_LIBS})
add_dependencies(gpu_tests fake_gpu_nvidia-ml fake_gpu_cuda)
target_compile_definitions(gpu_tests PRIVATE
  STAND_IN_NVML="$<TARGET_FILE:fake_gpu_nvidia-ml>" STAND_IN_DRIVER="$<TARGET_FILE:fake_gpu_cuda>")
if(TARGET test_kernels) # only with nvcc
  add_dependencies(gpu_tests test_kernels test_kernels_sm75)
  target_compile_definitions(gpu_tests PRIVATE
    NVCC_LIBRARY_MIXED="$<TARGET_FILE:test_kernels>" NVCC_LIBRARY_SM75="$<TARGET_FILE:test_kernels_sm75>")
endif()
add_test(NAME gpu_tests COMMAND gpu_tests)

add_executable(live_gpu_tests kernel_time_policy_test.cc gpu_watcher_test.cc)
target_link_libraries(live_gpu_tests PRIVATE catch_main live_gpu shim_records)
add_test(NAME live_gpu_tests COMMAND live_gpu_tests)
