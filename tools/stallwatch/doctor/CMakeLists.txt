# The scripts are built in, so that the command works wherever it is installed.
foreach(script describe_python trial)
  file(READ ${script}.py ${script})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script}.py)
endforeach()
configure_file(scripts.h.in ${PROJECT_BINARY_DIR}/generated/tools/stallwatch/doctor/scripts.h @ONLY)

stallwatch_library(doctor *.cc)
target_link_libraries(doctor PUBLIC observe timeline trace nlohmann_json::nlohmann_json)
