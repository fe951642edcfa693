# The GPU stand-in: libraries with NVIDIA's names, for the CUDA version of the headers. Never installed.
cmake_minimum_required(VERSION 3.20)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(fake_gpu CXX)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  include(../../cmake/CudaHeaders.cmake)
  include(../../cmake/Targets.cmake)
endif()

foreach(header cublas_v2.h cublasLt.h cudnn.h)
  stallwatch_find_cuda_header(${header})
endforeach()
file(STRINGS ${STALLWATCH_INCLUDE_cuda_runtime_api_h}/cuda_runtime_api.h version REGEX "define CUDART_VERSION")
string(REGEX REPLACE ".* ([0-9]+)[0-9][0-9][0-9]$" "\\1" cuda_major "${version}")
file(STRINGS ${STALLWATCH_INCLUDE_cudnn_h}/cudnn_version.h version REGEX "define CUDNN_MAJOR ")
string(REGEX MATCH "[0-9]+" cudnn_major "${version}")

add_custom_target(fake_gpu ALL)

# `exports` is a version script. No sanitizers: these load into programs that lack their runtime.
function(fake_gpu_target target exports)
  add_library(${target} SHARED ${ARGN})
  add_dependencies(fake_gpu ${target})
  stallwatch_compile_together(${target})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${exports}\n")
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-deprecated-declarations -fno-sanitize=all)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE cuda_headers ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE
    -fno-sanitize=all -pthread LINKER:--as-needed,-z,defs,-z,nodelete,--version-script=${script})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib
    CXX_VISIBILITY_PRESET default
    BUILD_RPATH_USE_ORIGIN ON
    LINK_DEPENDS ${script})
endfunction()

# One of NVIDIA's libraries: SOURCES, and a stub that returns FAILURE for all else in HEADER with PREFIX.
function(fake_gpu_library name version)
  cmake_parse_arguments(PARSE_ARGV 2 arg "VERSIONED;REENTERS" "HEADER;PREFIX;FAILURE" "SOURCES")
  set(target fake_gpu_${name})
  set(stubs ${CMAKE_CURRENT_BINARY_DIR}/${name}_stubs.cc)
  set(loader ${CMAKE_CURRENT_SOURCE_DIR}/loader)
  string(MAKE_C_IDENTIFIER "STALLWATCH_INCLUDE_${arg_HEADER}" folder)
  add_custom_command(OUTPUT ${stubs}
    COMMAND ${CMAKE_CXX_COMPILER} -E -P -w -x c++ ${${folder}}/${arg_HEADER} -o ${stubs}.ii
            "-I$<JOIN:$<TARGET_PROPERTY:cuda_headers,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
    COMMAND ${CMAKE_COMMAND} -DDECLARATIONS=${stubs}.ii -DPREFIX=${arg_PREFIX} -DFAILURE=${arg_FAILURE}
            -DLISTS=${loader} -DNAME=${name} -DOUTPUT=${stubs} -P ${loader}/stubs.cmake
    DEPENDS ${${folder}}/${arg_HEADER} ${loader}/stubs.cmake ${loader}/harmless.txt ${loader}/imported.txt
    COMMAND_EXPAND_LISTS VERBATIM)
  set_source_files_properties(${stubs} PROPERTIES COMPILE_OPTIONS "-O0;-g0" SKIP_UNITY_BUILD_INCLUSION ON)

  set(tag "")
  if(arg_VERSIONED) # imports of these name the library, as in cudaFree@libcudart.so.13
    set(tag lib${name}.so.${version})
  endif()
  fake_gpu_target(${target} "${tag} { global: cu*; __cuda*; nccl*; nvml*; local: *; };" ${arg_SOURCES} ${stubs})
  target_link_libraries(${target} PRIVATE fake_gpu_core)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
  if(NOT arg_REENTERS) # a wrapper must see only the program's calls
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic)
  endif()
endfunction()

fake_gpu_target(fake_gpu_redirect "{ global: la_*; local: *; };" loader/redirect.cc)
fake_gpu_target(fake_gpu_witness "{ global: cuda*; __cuda*; Witness*; local: *; };" loader/witness.cc)
fake_gpu_target(fake_gpu_nsight "{ global: InitializeInjectionNvtx2; local: *; };" loader/nsight.cc)
fake_gpu_target(fake_gpu_core "{ global: _ZN8fake_gpu*; _ZNK8fake_gpu*; local: *; };"
  core/api_call.cc core/capture.cc core/context.cc core/descriptions.cc core/kernel.cc core/launch.cc
  core/machine.cc core/memory.cc core/scheduler.cc core/settings.cc core/streams.cc core/truth_log.cc)
target_link_options(fake_gpu_core PRIVATE LINKER:-Bsymbolic)

fake_gpu_library(cudart ${cuda_major} VERSIONED HEADER cuda_runtime_api.h PREFIX "cuda[A-Z]|__cuda" FAILURE 801
  SOURCES cudart/device.cc cudart/graph.cc cudart/launch.cc cudart/memory.cc cudart/stream.cc)
fake_gpu_library(cuda 1 HEADER cuda.h PREFIX "cu[A-Z]" FAILURE 801
  SOURCES driver/device.cc driver/event.cc driver/launch.cc driver/memory.cc)
fake_gpu_library(cublas ${cuda_major} VERSIONED HEADER cublas_v2.h PREFIX "cublas[A-KM-Z]|cublasLo" FAILURE 15
  SOURCES libraries/cublas.cc)
fake_gpu_library(cublasLt ${cuda_major} VERSIONED HEADER cublasLt.h PREFIX "cublasLt" FAILURE 15
  SOURCES libraries/cublas_lt.cc)
fake_gpu_library(cudnn ${cudnn_major} VERSIONED HEADER cudnn.h PREFIX "cudnn[A-Z]" FAILURE 3000
  SOURCES libraries/cudnn.cc libraries/cudnn_backend.cc)
fake_gpu_library(nccl 2 REENTERS HEADER nccl.h PREFIX "nccl[A-Z]" FAILURE 3
  SOURCES nccl/calls.cc nccl/channel.cc nccl/communicator.cc nccl/group.cc nccl/transfer.cc)
fake_gpu_library(cupti ${cuda_major} VERSIONED HEADER cupti.h PREFIX "cupti[A-Z]" FAILURE 27
  SOURCES cupti/activity.cc cupti/buffers.cc cupti/callbacks.cc)
fake_gpu_library(nvidia-ml 1 HEADER nvml.h PREFIX "nvml[A-Z]" FAILURE 3
  SOURCES nvml/device.cc nvml/state.cc)
