set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(schemas gpu.proto hosts.proto phase.proto ranks.proto raw.proto records.proto)
list(TRANSFORM schemas PREPEND proto/ OUTPUT_VARIABLE schema_paths)
list(TRANSFORM schemas REPLACE "(.*)proto" "${generated}/proto/\\1pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM sources REPLACE "cc$" "h" OUTPUT_VARIABLE headers)
add_custom_command(OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc --cpp_out=${generated} -I. ${schema_paths}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DEPENDS ${schemas} VERBATIM)

add_library(records STATIC ${sources} record_properties.cc)
stallwatch_compile_together(records)
target_include_directories(records SYSTEM PUBLIC ${generated})
target_link_libraries(records PUBLIC protobuf::libprotobuf-lite)
