add_subdirectory(fake_gpu)
add_subdirectory(unit)
add_subdirectory(replay)
add_subdirectory(fuzz)
