# The scripts are built in, so that the command works wherever it is installed.
foreach(script describe_python trial)
  file(READ ${script}.py ${script})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script}.py)
endforeach()
configure_file(scripts.h.in ${PROJECT_BINARY_DIR}/generated/tools/doctor/scripts.h @ONLY)

add_library(doctor STATIC
  doctor.cc environment.cc gpu_checks.cc hook_checks.cc library_checks.cc machine_checks.cc probe_checks.cc
  subprocess.cc)
target_link_libraries(doctor PUBLIC gpu_facts observe timeline trace nlohmann_json::nlohmann_json)
