# `stallwatch doctor` looks at a machine with the same code.
stallwatch_library(observe observe/*.cc rings/*.cc)
target_link_libraries(observe PUBLIC knowledge PRIVATE cuda_headers PkgConfig::unwind ${CMAKE_DL_LIBS})

stallwatch_library(live *.cc gpu/*.cc uplink/*.cc)
target_link_libraries(live PUBLIC alerts observe steps trace)

add_executable(stallwatch-collector main.cc)
target_link_libraries(stallwatch-collector PRIVATE live)
set_target_properties(stallwatch-collector PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS stallwatch-collector RUNTIME DESTINATION ${CMAKE_INSTALL_LIBEXECDIR})
