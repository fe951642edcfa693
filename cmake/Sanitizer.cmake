# Applies to the folders added after it. The shim comes before: a sanitizer's runtime cannot be preloaded with it.
set(STALLWATCH_SANITIZER "" CACHE STRING "address (with UBSan, and libFuzzer's coverage) or thread; needs Clang")
if(NOT STALLWATCH_SANITIZER)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "STALLWATCH_SANITIZER needs Clang; tools/sanitize and tools/fuzz set it up")
endif()

if(STALLWATCH_SANITIZER STREQUAL "address")
  # Debian's protobuf and Abseil are built by GCC, whose type information the last two checks cannot use.
  set(sanitizer_flags -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr,function)
  add_compile_options(-fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
elseif(STALLWATCH_SANITIZER STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
else()
  message(FATAL_ERROR "STALLWATCH_SANITIZER is address or thread, not ${STALLWATCH_SANITIZER}")
endif()
# Unoptimised, so that no faulty access is optimised away, and the build takes a third of the time.
add_compile_options(${sanitizer_flags} -O0 -gline-tables-only -fno-omit-frame-pointer)
add_link_options(${sanitizer_flags})
# Clang finds libstdc++ 12's stable_sort calling a deprecated function, and says so at length.
add_compile_options(-Wno-deprecated-declarations)

# These headers are much of each file's compile time, and ccache has nothing for a first sanitized build.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
add_library(precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
target_link_libraries(precompiled PRIVATE records)
target_precompile_headers(precompiled PRIVATE
  <algorithm> <deque> <filesystem> <fstream> <functional> <map> <optional> <ranges> <span>
  <absl/container/btree_map.h> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
  <absl/status/statusor.h> <absl/strings/str_format.h> <absl/strings/str_join.h> <proto/records.pb.h>)

function(reuse_precompiled folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    target_precompile_headers(${target} REUSE_FROM precompiled)
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    reuse_precompiled(${inner})
  endforeach()
endfunction()
cmake_language(DEFER CALL reuse_precompiled ${PROJECT_SOURCE_DIR}/collector)
