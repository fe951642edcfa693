stallwatch_library(trace *.cc)
target_link_libraries(trace PUBLIC base PRIVATE PkgConfig::zstd)
