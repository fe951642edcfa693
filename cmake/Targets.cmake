# How the collector, the command and their tests are compiled.
#
# Nearly all of the time that one of their files takes to compile goes into the same headers of protobuf, Abseil and
# the standard library, and into the same templates from those. So each target is compiled as one unit. The price is that
# two files of one target cannot give one name to different things, even in an unnamed namespace.
option(STALLWATCH_UNITY_BUILD "Compile the files of each target as one unit" ON)

function(stallwatch_compile_together target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${STALLWATCH_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# Makes the static library `name` from the source files that the patterns after it match, so that a new file needs no
# line in a CMakeLists.txt. A file named main.cc belongs to a program, and is left out.
function(stallwatch_library name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${name} STATIC ${sources})
  stallwatch_compile_together(${name})
endfunction()

# For targets that run a few times a second, or once, and not for each record. They compile in two thirds of the time so.
function(stallwatch_optimise_lightly)
  if(NOT STALLWATCH_SANITIZER)
    foreach(target IN LISTS ARGN)
      target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
    endforeach()
  endif()
endfunction()

# Makes `target` fail to build if a file in one of the current folder's subfolders includes one from a subfolder that
# is listed later, or not at all. Subfolders that are joined by `|` are equals, and may not include each other.
function(stallwatch_enforce_order target)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cc *.h)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  list(JOIN ARGN , order)
  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckOrder.cmake)
  add_custom_command(OUTPUT order_checked
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFOLDER=${folder} -DORDER=${order} -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch order_checked
    DEPENDS ${files} ${script} COMMENT "Checking the order of the folders in ${folder}" VERBATIM)
  add_custom_target(${folder}_order DEPENDS order_checked)
  add_dependencies(${target} ${folder}_order)
endfunction()
