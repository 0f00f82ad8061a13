# The softlane command. It uses the library through the public headers only.
include(dependencies.cmake)

# The kernels do the heavy work, and this code compiles much sooner so.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:${quick_to_compile}>)

# Everything but the parsing of options, so that tests and examples can link it too.
file(GLOB core_sources CONFIGURE_DEPENDS
  check/*.cpp commands/*.cpp files/*.cpp heatmap/*.cpp selftest/*.cpp)
add_library(softlane_cli_core STATIC ${core_sources})
target_include_directories(softlane_cli_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(softlane_cli_core PUBLIC softlane::static PRIVATE softlane::measure softlane_cli_formats)

add_executable(softlane_cli main.cpp)
set_target_properties(softlane_cli PROPERTIES
  OUTPUT_NAME softlane RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(softlane_cli SYSTEM PRIVATE ${SOFTLANE_CLI11_INCLUDE_DIR})
target_link_libraries(softlane_cli PRIVATE softlane_cli_core)
