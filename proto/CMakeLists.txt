set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/proto/records.pb.cc ${generated}/proto/records.pb.h
  COMMAND protobuf::protoc --cpp_out=${generated} -I${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/records.proto
  DEPENDS records.proto VERBATIM)

add_library(records STATIC ${generated}/proto/records.pb.cc)
target_include_directories(records SYSTEM PUBLIC ${generated})
target_link_libraries(records PUBLIC protobuf::libprotobuf-lite)
