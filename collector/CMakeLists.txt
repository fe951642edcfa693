# A floating-point number must become an integer through ClampToU64, since a damaged trace can hold any number.
add_compile_options(-Wfloat-conversion)

# A folder uses only those before it.
set(stages base knowledge trace steps import timeline ledger diagnose render live server)
foreach(stage IN LISTS stages)
  add_subdirectory(${stage})
endforeach()
stallwatch_optimise_lightly(ledger diagnose alerts reports observe live)
stallwatch_enforce_order(stallwatch-collector ${stages})
