# Installed packages come first; a pinned download is the fallback.
include(FetchContent)
find_package(Threads REQUIRED)

# Only Highway's headers are used, so a host's own copy of the library cannot clash with ours.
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
if(highway_version VERSION_LESS 1.0.3)
  FetchContent_Declare(softlane_highway
    GIT_REPOSITORY https://github.com/google/highway.git GIT_TAG 1.2.0 GIT_SHALLOW ON
    SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(softlane_highway)
  set(SOFTLANE_HIGHWAY_INCLUDE_DIR ${softlane_highway_SOURCE_DIR})
endif()

if(SOFTLANE_USE_HWLOC)
  find_package(PkgConfig QUIET)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(SOFTLANE_HWLOC hwloc>=2.3)
  endif()
endif()
