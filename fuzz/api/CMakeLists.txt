# The libFuzzer target for the C API, and a short seeded run of it.
list(TRANSFORM SOFTLANE_ISAS PREPEND softlane_ OUTPUT_VARIABLE kernel_targets)
foreach(target IN ITEMS softlane_objects ${kernel_targets})
  # Edge counters alone: tracing every comparison in a kernel's loops would take most of the time.
  target_compile_options(${target} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(api_fuzzer ${sources})
target_link_options(api_fuzzer PRIVATE -fsanitize=fuzzer)
target_link_libraries(api_fuzzer PRIVATE softlane_test_support)
add_test(NAME api_fuzzer COMMAND api_fuzzer -seed=1 -runs=3000 -max_len=256 -len_control=0)
