# In pipeline order: each library uses only those before it.
foreach(stage common gpu ingest observe trace timeline detect)
  add_subdirectory(${stage})
endforeach()
add_subdirectory(live/gpu)
