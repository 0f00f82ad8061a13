# The ggml example. CMAKE_PREFIX_PATH names a ggml; build_ggml.sh makes one.
find_path(SOFTLANE_GGML_INCLUDE_DIR ggml-cpu.h REQUIRED)
find_library(SOFTLANE_GGML_BASE_LIBRARY ggml-base REQUIRED)
find_library(SOFTLANE_GGML_CPU_LIBRARY ggml-cpu REQUIRED)

add_executable(ggml_example example.cpp softlane_ggml.c)
target_include_directories(ggml_example SYSTEM PRIVATE ${SOFTLANE_GGML_INCLUDE_DIR})
target_link_libraries(ggml_example PRIVATE
  softlane::static ${SOFTLANE_GGML_CPU_LIBRARY} ${SOFTLANE_GGML_BASE_LIBRARY})
