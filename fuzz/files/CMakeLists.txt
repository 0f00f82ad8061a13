# libFuzzer targets for the command's file readers, and a short seeded run of each.
target_compile_options(softlane_cli_core PRIVATE -fsanitize=fuzzer-no-link)

function(add_file_fuzzer name seeds)
  add_executable(${name} ${name}.cpp)
  target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name} PRIVATE softlane_cli_core)
  # New inputs go to the first folder, so the seeds stay as they are.
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name}_corpus)
  # Compared values hold addresses, and reloading goes by the clock: either would vary the run.
  add_test(NAME ${name} COMMAND ${name} -seed=1 -use_cmp=0 -use_memmem=0 -reload=0
    -runs=20000 -max_len=1024 -malloc_limit_mb=64
    ${name}_corpus ${seeds})
endfunction()

add_file_fuzzer(arrays_fuzzer ${PROJECT_SOURCE_DIR}/tests/cli/data)
add_file_fuzzer(text_fuzzer ${CMAKE_CURRENT_SOURCE_DIR}/text_seeds)
