file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
set(encoders ${sources})
list(FILTER encoders INCLUDE REGEX "records\\.cc$")
list(REMOVE_ITEM sources ${encoders})

# The files that encode records are a target of their own, because protozero does not compile without exceptions,
# though it throws none here. Unit tests link this target too.
add_library(shim_records OBJECT ${encoders})
target_include_directories(shim_records SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# Its assertions do not allow for a buffer that has overflowed.
target_compile_definitions(shim_records PRIVATE NDEBUG)

add_library(shim SHARED ${sources})
stallwatch_enforce_order(shim core python events
  hooks/libc|hooks/torch|hooks/cuda|hooks/cupti|hooks/nvtx|hooks/nccl|hooks/gloo)
set_target_properties(shim PROPERTIES OUTPUT_NAME stallwatch LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/versions.map)
set_target_properties(shim shim_records PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

file(RELATIVE_PATH libexec_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR})
target_compile_definitions(shim PRIVATE STALLWATCH_LIBEXEC_FROM_LIB="${libexec_from_lib}")
# Unwind tables stay, because thread cancellation unwinds through the wrappers.
target_compile_options(shim PRIVATE
  -fno-exceptions -fno-rtti -fno-threadsafe-statics -fasynchronous-unwind-tables -fno-plt)
target_link_libraries(shim PRIVATE shim_records secret_search cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
# A preloaded libstdc++ would shadow the newer one that a conda environment needs.
target_link_options(shim PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--exclude-libs,ALL,--gc-sections,--as-needed,--no-undefined,-z,now
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/versions.map)

# See STALLWATCH_HOT: the hooks' small functions are inlined across files, and their small variables are kept together,
# away from the large tables.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_ipo LANGUAGES CXX)
set_target_properties(shim PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_ipo})
# The optimiser may part a function from the `.symver` that names it.
set_source_files_properties(hooks/cuda/graphs.cc hooks/cuda/kernel_names.cc hooks/cuda/launches.cc
  hooks/cuda/runtime.cc hooks/cupti/api.cc core/routes.cc PROPERTIES COMPILE_OPTIONS -fno-lto)
target_compile_options(shim PRIVATE -fdata-sections)
target_link_options(shim PRIVATE -fdata-sections LINKER:--sort-section=alignment)

install(TARGETS shim LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
