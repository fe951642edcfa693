file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)

# Makes the object library `name` from the sources that match `pattern`, and takes them out of `sources`.
macro(add_shim_part name pattern)
  set(matching ${sources})
  list(FILTER matching INCLUDE REGEX ${pattern})
  list(REMOVE_ITEM sources ${matching})
  add_library(${name} OBJECT ${matching})
  target_link_libraries(${name} PUBLIC wire)
endmacro()

# The files that encode records are apart because protozero does not compile without exceptions, though it throws none
# here. Unit tests link them too.
add_shim_part(shim_records "records\\.cc$")
stallwatch_compile_together(shim_records)
target_include_directories(shim_records SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# protozero's assertions do not allow for a buffer that has overflowed.
target_compile_definitions(shim_records PRIVATE NDEBUG)

# Each folder is compiled as one unit, so two of its files cannot give one name to different things. The two files that
# are left out set macros that change what system headers declare.
foreach(source IN LISTS sources)
  get_filename_component(folder ${source} DIRECTORY)
  string(MAKE_C_IDENTIFIER "shim/${folder}" group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
get_target_property(secret_sources secret_search INTERFACE_SOURCES)
set_source_files_properties(${secret_sources} PROPERTIES UNITY_GROUP secrets)
set_source_files_properties(hooks/libc/waits.cc hooks/nvtx/injection.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# These files are apart because link-time optimisation may separate a function from the assembly that names it.
add_shim_part(shim_assembly "^hooks/(cuda|cupti)/|^core/routes\\.cc$")

add_library(shim SHARED ${sources})
stallwatch_enforce_order(shim core python events
  hooks/libc|hooks/torch|hooks/cuda|hooks/cupti|hooks/nvtx|hooks/nccl|hooks/gloo)
set_target_properties(shim PROPERTIES OUTPUT_NAME stallwatch LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/versions.map;${CMAKE_CURRENT_SOURCE_DIR}/launches.ld")
set_target_properties(shim shim_assembly shim_records PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

foreach(target shim shim_assembly)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${STALLWATCH_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  # Unwind tables stay, because thread cancellation unwinds through the wrappers.
  target_compile_options(${target} PRIVATE
    -fno-exceptions -fno-rtti -fno-threadsafe-statics -fasynchronous-unwind-tables -fno-plt -fdata-sections)
  target_link_libraries(${target} PRIVATE cuda_headers)
endforeach()

file(RELATIVE_PATH libexec_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR})
target_compile_definitions(shim PRIVATE STALLWATCH_LIBEXEC_FROM_LIB="${libexec_from_lib}")
target_link_libraries(shim PRIVATE shim_assembly shim_records secret_search Threads::Threads ${CMAKE_DL_LIBS})
# A preloaded libstdc++ would shadow the newer one that a conda environment needs.
target_link_options(shim PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--exclude-libs,ALL,--gc-sections,--as-needed,--no-undefined,-z,now
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/versions.map)

# See STALLWATCH_HOT: the hooks' small functions are inlined across folders, and their small variables are kept
# together, away from the large tables.
if(NOT STALLWATCH_SANITIZER)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT has_ipo LANGUAGES CXX)
  set_target_properties(shim PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_ipo})
endif()
target_link_options(shim PRIVATE -fdata-sections LINKER:--sort-section=alignment)
# launches.ld picks functions by their sections.
target_compile_options(shim_assembly PRIVATE -ffunction-sections)
target_link_options(shim PRIVATE LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/launches.ld)

# Python has no sanitizer's runtime of its own, so tools/sanitize preloads the shared one.
if(STALLWATCH_SANITIZER)
  target_link_options(shim PRIVATE -shared-libsan)
endif()

# ThreadSanitizer takes every `clone` for a fork, and fails when the child shares the memory. It does not wrap glibc's
# other name for that function.
if(STALLWATCH_SANITIZER STREQUAL "thread")
  target_compile_definitions(shim PRIVATE clone=__clone)
endif()

install(TARGETS shim LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
