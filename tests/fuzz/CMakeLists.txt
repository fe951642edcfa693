# tools/fuzz builds and runs these.
add_library(fuzzer OBJECT fuzzer.cc)
add_library(protobuf_mutator OBJECT protobuf_mutator.cc)
target_include_directories(protobuf_mutator SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# Its own speed is the fuzzers' speed, and its coverage is of no interest.
target_compile_options(protobuf_mutator PRIVATE -fno-sanitize=all)
add_library(every_report STATIC every_report.cc)
target_link_libraries(every_report PUBLIC reports)

function(add_fuzzer name)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc)
  target_link_libraries(${name}_fuzzer PRIVATE fuzzer ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
endfunction()

add_fuzzer(stack)
add_fuzzer(fat_binary knowledge)
add_fuzzer(ring protobuf_mutator random_job)
add_fuzzer(trace protobuf_mutator random_job every_report trace)
add_fuzzer(import every_report)
