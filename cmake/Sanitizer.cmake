# Builds the folders that are added after this file under a sanitizer.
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
