# Tests of the library as a whole: as a shared object, from C, and across all operations.
add_library(softlane_test_operations STATIC operations.cpp)
target_link_libraries(softlane_test_operations PUBLIC softlane_test_support)

function(add_operations_test name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE softlane_test_operations)
  add_test(NAME ${name} COMMAND ${name} ${ARGN})
endfunction()
add_operations_test(every_call_test)

if(NOT SOFTLANE_SANITIZE)
  # Not with a sanitizer, which brings its own malloc, threads and symbols.
  add_operations_test(allocation_test)
  add_operations_test(soak 2)

  add_executable(dlclose_test dlclose_test.c)
  target_include_directories(dlclose_test PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(dlclose_test PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(dlclose_test softlane_shared)
  add_test(NAME dlclose_test COMMAND dlclose_test $<TARGET_FILE:softlane_shared>)

  add_test(NAME exports_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.sh
    ${CMAKE_NM} $<TARGET_FILE:softlane_shared> ${PROJECT_SOURCE_DIR}/include)
endif()
