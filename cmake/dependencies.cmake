# Nothing is downloaded: a dependency is installed, or the build stops and names it.
find_package(Threads REQUIRED)

function(softlane_require found what package)
  if(NOT ${found})
    # The leading space keeps CMake from wrapping the line.
    message(FATAL_ERROR " softlane needs ${what}: install ${package}")
  endif()
endfunction()

# Only Highway's headers are used, so a host's own copy of the library cannot clash with ours.
# A Python source package, which PKG-INFO marks, carries them.
set(bundled_highway ${PROJECT_SOURCE_DIR}/third_party/highway)
if(EXISTS ${PROJECT_SOURCE_DIR}/PKG-INFO)
  set(SOFTLANE_HIGHWAY_INCLUDE_DIR ${bundled_highway} CACHE PATH "The folder that holds hwy/")
endif()
find_path(SOFTLANE_HIGHWAY_INCLUDE_DIR hwy/highway.h)
set(highway_version "")
if(SOFTLANE_HIGHWAY_INCLUDE_DIR)
  # Releases differ in which of the two holds the version.
  foreach(header highway.h base.h)
    file(STRINGS ${SOFTLANE_HIGHWAY_INCLUDE_DIR}/hwy/${header} lines
         REGEX "^#define HWY_(MAJOR|MINOR|PATCH) ")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
    list(APPEND highway_version ${numbers})
  endforeach()
  list(JOIN highway_version . highway_version)
  message(STATUS "Found Highway ${highway_version}: ${SOFTLANE_HIGHWAY_INCLUDE_DIR}")
endif()
if(highway_version VERSION_GREATER_EQUAL 1.0.3)
  set(has_highway ON)
endif()
softlane_require(has_highway "Highway 1.0.3 or later"
  "libhwy-dev (apt) or libhwy (conda-forge), or set SOFTLANE_HIGHWAY_INCLUDE_DIR")
if(SKBUILD_STATE STREQUAL sdist AND NOT SOFTLANE_HIGHWAY_INCLUDE_DIR STREQUAL bundled_highway)
  file(REMOVE_RECURSE ${bundled_highway})
  file(COPY ${SOFTLANE_HIGHWAY_INCLUDE_DIR}/hwy DESTINATION ${bundled_highway}
       PATTERN contrib EXCLUDE PATTERN tests EXCLUDE)
endif()

if(SOFTLANE_USE_HWLOC)
  find_package(PkgConfig QUIET)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(SOFTLANE_HWLOC hwloc>=2.3)
  endif()
endif()
