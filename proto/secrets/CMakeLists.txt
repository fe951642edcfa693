# The shim and the collector each compile these, since the shim has options of its own and no sanitizer.
add_library(secret_search INTERFACE)
target_sources(secret_search INTERFACE contexts.cc shapes.cc urls.cc values.cc words.cc)
