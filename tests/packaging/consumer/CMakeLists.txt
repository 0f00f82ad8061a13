# A C-only project that uses an installed softlane.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

find_package(softlane 0.1 REQUIRED)
add_executable(with_shared attention.c)
target_link_libraries(with_shared PRIVATE softlane::softlane)
add_executable(with_static attention.c)
target_link_libraries(with_static PRIVATE softlane::static)
