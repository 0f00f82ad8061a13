# libsoftlane_onnxruntime: ONNX Runtime's custom-op library. It needs only that runtime's headers.
find_path(SOFTLANE_ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

add_library(softlane_onnxruntime MODULE
  attention.cpp fused_attention.cpp library.cpp node.cpp row_operators.cpp steps.cpp)
target_include_directories(softlane_onnxruntime SYSTEM PRIVATE ${SOFTLANE_ONNXRUNTIME_INCLUDE_DIR})
target_compile_definitions(softlane_onnxruntime PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(softlane_onnxruntime PRIVATE softlane::static)
if(NOT APPLE)
  # The process may hold another copy of softlane, in the Python package for example.
  target_link_options(softlane_onnxruntime PRIVATE LINKER:--exclude-libs,ALL)
endif()

# softlane.onnx looks for it in the Python package.
if(SKBUILD)
  install(TARGETS softlane_onnxruntime LIBRARY DESTINATION softlane COMPONENT python)
else()
  include(GNUInstallDirs)
  install(TARGETS softlane_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  if(SOFTLANE_BUILD_PYTHON)
    add_custom_command(TARGET softlane_onnxruntime POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:softlane_onnxruntime>
              ${PROJECT_BINARY_DIR}/python/softlane/)
  endif()
endif()
