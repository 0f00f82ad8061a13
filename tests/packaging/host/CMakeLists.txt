# A runtime with its own Highway, which builds softlane from SOURCE as a part of itself.
cmake_minimum_required(VERSION 3.22)
project(host C CXX)
enable_testing()

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(softlane GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT}
    SOURCE_DIR ${SOURCE} BINARY_DIR ${CMAKE_BINARY_DIR}/softlane)
  FetchContent_MakeAvailable(softlane)
else()
  add_subdirectory(${SOURCE} softlane)
endif()
foreach(target softlane_cli softlane_test_support softlane_measure example_attention)
  if(TARGET ${target})
    message(FATAL_ERROR "A host must not get ${target}")
  endif()
endforeach()

find_library(HWY_LIBRARY hwy REQUIRED)
add_executable(host host.cpp)
target_compile_features(host PRIVATE cxx_std_20)
target_include_directories(host PRIVATE .)
target_link_libraries(host PRIVATE softlane::static ${HWY_LIBRARY})
