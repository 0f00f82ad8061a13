# Tests of the softlane command: its parts, and the program itself.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(cli_test ${sources})
target_link_libraries(cli_test PRIVATE softlane_cli_core softlane_cli_formats GTest::gtest_main)
target_include_directories(cli_test PRIVATE ..)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
target_compile_definitions(cli_test PRIVATE
  SOFTLANE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  SOFTLANE_COMMAND="${emulator} '$<TARGET_FILE:softlane_cli>'")
add_dependencies(cli_test softlane_cli)
add_test(NAME cli_test COMMAND cli_test)

# Run it on a CPU with FMA, after a change that is meant to change a result's bits.
add_custom_target(update_digests
  COMMAND softlane_cli selftest --digests > digests.txt
  COMMAND ${CMAKE_COMMAND} -E copy digests.txt ${CMAKE_CURRENT_SOURCE_DIR})

if(SOFTLANE_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_subdirectory(${PROJECT_SOURCE_DIR}/fuzz/files fuzz)
endif()
