add_subdirectory(facts)
add_subdirectory(kernel)
add_subdirectory(profile)
add_subdirectory(programs)
