# What can be learned about GPUs and GPU code without starting CUDA.
add_library(gpu_facts STATIC architecture.cc fat_binary.cc kernel_name.cc nvml.cc)
target_link_libraries(gpu_facts
  PUBLIC absl::status absl::statusor
  PRIVATE common cuda_headers absl::strings absl::str_format ${CMAKE_DL_LIBS})
