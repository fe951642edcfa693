add_executable(stallwatch
  commands.cc
  completion.cc
  diff.cc
  doctor.cc
  explain.cc
  export.cc
  installation.cc
  main.cc
  manual.cc
  offline.cc
  report.cc
  run.cc
  serve.cc
  stacks.cc
  top.cc)
target_link_libraries(stallwatch PRIVATE doctor report CLI11::CLI11)
set_target_properties(stallwatch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH libexec_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR})
set_source_files_properties(installation.cc PROPERTIES COMPILE_DEFINITIONS
  "STALLWATCH_LIB_FROM_BIN=\"${lib_from_bin}\";STALLWATCH_LIBEXEC_FROM_BIN=\"${libexec_from_bin}\"")
install(TARGETS stallwatch RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
