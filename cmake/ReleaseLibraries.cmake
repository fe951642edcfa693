# The libraries of a release, under the names that SystemLibraries.cmake gives them. They are compiled in, so that the
# programs need only glibc 2.28. tools/package gathers their headers, archives and sources in STALLWATCH_RELEASE_DIR.
include_directories(SYSTEM ${STALLWATCH_RELEASE_DIR}/include)
set(PROTOZERO_INCLUDE_DIR ${STALLWATCH_RELEASE_DIR}/include)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
string(APPEND CMAKE_EXE_LINKER_FLAGS " -pie -static-libstdc++ -static-libgcc -Wl,--gc-sections,--as-needed,-z,relro,-z,now")

find_program(STALLWATCH_PROTOC protoc REQUIRED)
add_executable(protobuf::protoc IMPORTED)
set_target_properties(protobuf::protoc PROPERTIES IMPORTED_LOCATION ${STALLWATCH_PROTOC})

add_library(older_glibc STATIC ${PROJECT_SOURCE_DIR}/packaging/older_glibc.c)
file(GLOB archives ${STALLWATCH_RELEASE_DIR}/lib/*.a)
list(JOIN archives , archives)
add_library(archives INTERFACE)
# The linker takes from a group only what a program uses, in any order.
target_link_libraries(archives INTERFACE
  "$<LINK_GROUP:RESCAN,${archives},older_glibc>" Threads::Threads ${CMAKE_DL_LIBS} rt)
foreach(name absl::btree absl::flat_hash_map absl::flat_hash_set absl::status absl::statusor absl::str_format
    absl::strings absl::time CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::event grpc_libraries
    PkgConfig::unwind PkgConfig::zstd protobuf::libprotobuf-lite ZLIB::ZLIB)
  add_library(${name} ALIAS archives)
endforeach()

# Debian has no archives of these.
set(sources ${STALLWATCH_RELEASE_DIR}/sources)
add_library(simdjson STATIC ${sources}/simdjson/src/simdjson.cpp)
target_include_directories(simdjson PRIVATE ${sources}/simdjson/src ${sources}/simdjson/include)
target_compile_definitions(simdjson PUBLIC SIMDJSON_THREADS_ENABLED=1)
add_library(simdjson::simdjson ALIAS simdjson)

file(GLOB_RECURSE prometheus_sources ${sources}/prometheus-cpp/core/src/*.cc)
add_library(prometheus STATIC ${prometheus_sources})
add_library(PkgConfig::prometheus ALIAS prometheus)
