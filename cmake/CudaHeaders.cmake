# Defines `cuda_headers`: NVIDIA's headers, from a toolkit or from NVIDIA's Python packages. Nothing is linked.
set(STALLWATCH_CUDA_INCLUDE_DIRS "" CACHE STRING "Folders with NVIDIA's headers, searched before a toolkit")

function(stallwatch_find_cuda_header header)
  string(MAKE_C_IDENTIFIER "STALLWATCH_INCLUDE_${header}" variable)
  find_path(${variable} ${header}
    HINTS ${STALLWATCH_CUDA_INCLUDE_DIRS} $ENV{CUDA_HOME}/include
    PATHS /usr/local/cuda/include /usr/local/cuda/extras/CUPTI/include)
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found. Run tools/setup, install a CUDA toolkit, "
                        "or name its folder in STALLWATCH_CUDA_INCLUDE_DIRS.")
  endif()
  target_include_directories(cuda_headers SYSTEM INTERFACE ${${variable}})
endfunction()

add_library(cuda_headers INTERFACE)
foreach(header cuda_runtime_api.h crt/host_defines.h cuda.h nccl.h)
  stallwatch_find_cuda_header(${header})
endforeach()
