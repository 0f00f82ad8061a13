find_package(GTest QUIET)
if(NOT GTest_FOUND)
  set(INSTALL_GTEST OFF)
  set(BUILD_GMOCK OFF)
  # Debian ships the sources too, which serve when its library is for another machine.
  if(EXISTS /usr/src/googletest/CMakeLists.txt)
    set(FETCHCONTENT_SOURCE_DIR_GOOGLETEST /usr/src/googletest)
  endif()
  FetchContent_Declare(googletest
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(googletest)
endif()

# The tests' own code is not what needs to be fast, and compiles much sooner so.
add_compile_options(-O1)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(softlane_test_support STATIC ${support_sources})
target_include_directories(softlane_test_support PUBLIC .)
target_link_libraries(softlane_test_support PUBLIC softlane::static softlane_internal GTest::gtest_main)

# Each NAME_test.cpp is a program of its own.
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
foreach(source IN LISTS test_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE softlane_test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
if(hwloc_properties)
  set_source_files_properties(topology_test.cpp PROPERTIES ${hwloc_properties})
endif()
target_compile_options(thread_pool_test PRIVATE ${sanitizer_options})
target_compile_definitions(base_test PRIVATE SOFTLANE_PROJECT_VERSION="${PROJECT_VERSION}")

if(TARGET softlane_cli)
  add_subdirectory(cli)
endif()
target_link_libraries(baseline_test PRIVATE softlane::baseline)
add_subdirectory(platform)
if(SOFTLANE_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_subdirectory(${PROJECT_SOURCE_DIR}/fuzz/api fuzz)
endif()
