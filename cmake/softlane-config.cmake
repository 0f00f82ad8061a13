# Defines softlane::softlane (shared) and softlane::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/softlane-targets.cmake)
