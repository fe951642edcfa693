# protozero does not compile without exceptions, though it throws none here. Unit tests link this too.
add_library(shim_records OBJECT core/host_records.cc core/records.cc cuda/gpu_records.cc ranks/records.cc)
target_include_directories(shim_records SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# Its assertions do not allow for a buffer that has overflowed.
target_compile_definitions(shim_records PRIVATE NDEBUG)

add_library(shim SHARED
  core/complaint.cc core/join.cc core/library_load.cc core/loaded_library.cc core/meeting_place.cc core/real_symbol.cc
  core/routes.cc core/session.cc core/spawn.cc core/step_clock.cc core/thread.cc core/wait.cc
  cuda/call.cc cuda/call_sites.cc cuda/graphs.cc cuda/kernel_names.cc cuda/launches.cc cuda/phase.cc
  cuda/runtime.cc
  cupti/activity.cc cupti/api.cc cupti/launch_times.cc cupti/timing.cc
  nvtx/injection.cc nvtx/phase_ranges.cc
  libc/children.cc libc/sanitizer.cc libc/uploads.cc libc/waits.cc
  python/api.cc python/audit_hook.cc python/exceptions.cc python/garbage.cc python/imports.cc python/own_stack.cc
  python/secrets.cc
  ranks/gloo.cc ranks/gloo_group_id.cc ranks/groups.cc ranks/nccl.cc ranks/nccl_events.cc ranks/nccl_groups.cc
  torch/api.cc torch/boundaries.cc torch/builtin_hooks.cc torch/builtin_swap.cc torch/constructions.cc
  torch/epoch_length.cc torch/foothold.cc torch/loader.cc torch/loss.cc torch/missing_hooks.cc torch/module_calls.cc
  torch/node_profile.cc torch/scope_hooks.cc torch/scopes.cc torch/status.cc torch/tensors.cc
  torch/training_threads.cc torch/weights.cc)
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
set_source_files_properties(cuda/graphs.cc cuda/kernel_names.cc cuda/launches.cc cuda/runtime.cc cupti/api.cc
  core/routes.cc PROPERTIES COMPILE_OPTIONS -fno-lto)
target_compile_options(shim PRIVATE -fdata-sections)
target_link_options(shim PRIVATE -fdata-sections LINKER:--sort-section=alignment)

install(TARGETS shim LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
