cmake_minimum_required(VERSION 3.22)
project(softlane VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Softmax and attention kernels for CPUs")

option(SOFTLANE_BUILD_CLI "Build the softlane command" ${PROJECT_IS_TOP_LEVEL})
option(SOFTLANE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SOFTLANE_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SOFTLANE_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(SOFTLANE_BUILD_PYTHON "Build the Python extension" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# A compiler that fuses multiplies and adds on its own would give other bits than the next one.
add_compile_options(-ffp-contract=off -fno-fast-math -Wall -Wextra -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)
include(cmake/library.cmake)

if(SOFTLANE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
