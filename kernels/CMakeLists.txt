# Real CUDA kernels: the probes of `stallwatch doctor`, and the kernels that tests misbehave with.
option(STALLWATCH_BUILD_KERNELS "Build the CUDA kernels, if there is an nvcc" ON)
if(STALLWATCH_BUILD_KERNELS)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT STALLWATCH_BUILD_KERNELS OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "CUDA kernels are not built, so `stallwatch doctor` will skip its probes")
  return()
endif()

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Compiles `source` to `name`.o for the architectures that follow. CMake's own CUDA language would hand
# nvcc the project's warning flags, and clang-tidy nvcc's.
function(stallwatch_cuda_object name source)
  add_custom_command(OUTPUT ${name}.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -O2 -Xcompiler=-fPIC ${ARGN} -I${PROJECT_SOURCE_DIR}
            -MD -MF ${name}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${CMAKE_CURRENT_BINARY_DIR}/${name}.o
    DEPENDS ${source}
    DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/${name}.d
    VERBATIM)
endfunction()

stallwatch_cuda_object(probe_kernels probe_kernels.cu -arch=all-major)
add_library(probes STATIC probes.cc probe_kernels.o)
target_include_directories(probes SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

# With the static runtime, it runs wherever there is a driver.
add_executable(stallwatch-probe probe_main.cc)
target_link_libraries(stallwatch-probe PRIVATE probes CUDA::cudart_static)
set_target_properties(stallwatch-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS stallwatch-probe RUNTIME DESTINATION ${CMAKE_INSTALL_LIBEXECDIR})

if(NOT STALLWATCH_BUILD_TESTS)
  return()
endif()

# Wrappers and the GPU stand-in see only the shared runtime.
add_executable(probe_shared_runtime probe_main.cc)
target_link_libraries(probe_shared_runtime PRIVATE probes CUDA::cudart)

function(stallwatch_test_kernels name)
  stallwatch_cuda_object(${name} test_kernels.cu ${ARGN})
  add_library(${name} SHARED ${name}.o)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} PRIVATE CUDA::cudart)
endfunction()

stallwatch_test_kernels(test_kernels
  -gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a)
stallwatch_test_kernels(test_kernels_sm75 -gencode=arch=compute_75,code=sm_75)
