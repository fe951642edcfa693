stallwatch_library(ledger *.cc)
target_link_libraries(ledger PUBLIC timeline)
