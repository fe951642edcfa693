# See `Whole`.
add_compile_options(-Wfloat-conversion)

# In pipeline order: each library uses only those before it.
foreach(stage common gpu ingest observe trace import timeline detect output report live hosts)
  add_subdirectory(${stage})
endforeach()
