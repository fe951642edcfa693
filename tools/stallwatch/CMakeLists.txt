add_subdirectory(doctor)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(stallwatch ${sources})
stallwatch_compile_together(stallwatch)
stallwatch_optimise_lightly(stallwatch doctor)
target_link_libraries(stallwatch PRIVATE doctor reports CLI11::CLI11)
set_target_properties(stallwatch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH libexec_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR})
target_compile_definitions(stallwatch PRIVATE
  STALLWATCH_LIB_FROM_BIN="${lib_from_bin}" STALLWATCH_LIBEXEC_FROM_BIN="${libexec_from_bin}")
install(TARGETS stallwatch RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
