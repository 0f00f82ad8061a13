add_executable(distilgpt2 main.cpp)
set_target_properties(distilgpt2 PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(distilgpt2 PRIVATE softlane_cli_core softlane::measure)
