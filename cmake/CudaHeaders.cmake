# Defines `cuda_headers`: NVIDIA's headers, from NVIDIA's Python packages or from a toolkit. Nothing is linked.
set(STALLWATCH_CUDA_INCLUDE_DIRS "" CACHE STRING "Folders with NVIDIA's headers, searched first")
find_program(STALLWATCH_PYTHON NAMES python3 python NAMES_PER_DIR
  HINTS ENV VIRTUAL_ENV ${CMAKE_CURRENT_LIST_DIR}/../.venv $ENV{HOME}/.cache/stallwatch/venv
  PATH_SUFFIXES bin
  DOC "The Python that runs the tests, and whose NVIDIA packages supply headers")

# The packages come before a toolkit: they have the CUDA version of the PyTorch that the tests run.
set(stallwatch_package_includes "")
if(STALLWATCH_PYTHON AND NOT STALLWATCH_CUDA_INCLUDE_DIRS)
  execute_process(COMMAND ${STALLWATCH_PYTHON} -c "import sysconfig; print(sysconfig.get_path('platlib'))"
    OUTPUT_VARIABLE site_packages OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(GLOB stallwatch_package_includes ${site_packages}/nvidia/*/include)
endif()

# Adds the header's folder to `cuda_headers`, and leaves it in STALLWATCH_INCLUDE_<header>.
function(stallwatch_find_cuda_header header)
  string(MAKE_C_IDENTIFIER "STALLWATCH_INCLUDE_${header}" variable)
  find_path(${variable} ${header}
    HINTS ${STALLWATCH_CUDA_INCLUDE_DIRS} ${stallwatch_package_includes} $ENV{CUDA_HOME}/include
    PATHS /usr/local/cuda/include /usr/local/cuda/extras/CUPTI/include)
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found. Run tools/demo, install a CUDA toolkit, "
                        "or name its folder in STALLWATCH_CUDA_INCLUDE_DIRS.")
  endif()
  target_include_directories(cuda_headers SYSTEM INTERFACE ${${variable}})
endfunction()

add_library(cuda_headers INTERFACE)
foreach(header cuda_runtime_api.h crt/host_defines.h cuda.h cupti.h nccl.h nvml.h nvtx3/nvToolsExt.h)
  stallwatch_find_cuda_header(${header})
endforeach()
