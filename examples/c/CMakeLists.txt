# Each example stands alone. One whose thread pool is not installed is left out.
function(add_c_example name)
  add_executable(example_${name} ${name}.c)
  target_link_libraries(example_${name} PRIVATE softlane::static ${ARGN})
  add_test(NAME example_${name} COMMAND example_${name})
endfunction()

add_c_example(attention)

# ThreadSanitizer cannot see how a pool that was built without it synchronises.
if(SOFTLANE_SANITIZE MATCHES thread)
  return()
endif()

find_package(OpenMP QUIET COMPONENTS C)
if(OpenMP_C_FOUND)
  add_c_example(openmp OpenMP::OpenMP_C)
endif()

find_library(SOFTLANE_PTHREADPOOL_LIBRARY pthreadpool)
find_path(SOFTLANE_PTHREADPOOL_INCLUDE_DIR pthreadpool.h)
if(SOFTLANE_PTHREADPOOL_LIBRARY AND SOFTLANE_PTHREADPOOL_INCLUDE_DIR)
  add_c_example(pthreadpool ${SOFTLANE_PTHREADPOOL_LIBRARY})
  target_include_directories(example_pthreadpool SYSTEM PRIVATE ${SOFTLANE_PTHREADPOOL_INCLUDE_DIR})
endif()
