# The native softlane program: info, selftest and bench.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(softlane_cli ${sources})
set_target_properties(softlane_cli PROPERTIES
  OUTPUT_NAME softlane RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_options(softlane_cli PRIVATE $<$<NOT:$<CONFIG:Debug>>:${quick_to_compile}>)
target_link_libraries(softlane_cli PRIVATE softlane_harness)

# Run it on a CPU with FMA, after a change that is meant to change a result's bits.
add_custom_target(update_digests
  COMMAND softlane_cli selftest --digests > digests.txt
  COMMAND ${CMAKE_COMMAND} -E copy digests.txt ${PROJECT_SOURCE_DIR}/harness)
