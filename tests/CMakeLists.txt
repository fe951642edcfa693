add_subdirectory(fake_gpu)
add_subdirectory(unit)
