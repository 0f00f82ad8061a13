# softlane::measure: the workloads, the machine's limits and the scalar baseline.

# workloads.json becomes C++ initialisers, so that no program needs the file or a parser.
set(json_file ${PROJECT_SOURCE_DIR}/bench/workloads.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${json_file})
file(READ ${json_file} json)

function(append_initialisers result group)
  string(JSON count LENGTH "${json}" ${group})
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON name GET "${json}" ${group} ${index} name)
    string(APPEND ${result} "{.name = \"${name}\", .group = \"${group}\"")
    foreach(field IN LISTS ARGN)
      string(JSON value GET "${json}" ${group} ${index} ${field})
      string(REGEX REPLACE "^ON$" true value ${value})
      string(REGEX REPLACE "^OFF$" false value ${value})
      string(APPEND ${result} ", .${field} = ${value}")
    endforeach()
    string(APPEND ${result} "},\n")
  endforeach()
  set(${result} "${${result}}" PARENT_SCOPE)
endfunction()

append_initialisers(attention_rows encoder batch q_heads kv_heads n m d)
append_initialisers(attention_rows causal batch q_heads kv_heads n m d causal)
append_initialisers(attention_rows decode batch q_heads kv_heads n m d)
append_initialisers(softmax_rows softmax rows cols)
file(CONFIGURE OUTPUT attention_workloads.inc CONTENT "${attention_rows}")
file(CONFIGURE OUTPUT softmax_workloads.inc CONTENT "${softmax_rows}")

add_library(softlane_measure STATIC buffer.cpp limits.cpp scalar.cpp timing.cpp workloads.cpp)
add_library(softlane::measure ALIAS softlane_measure)
target_include_directories(softlane_measure
  PUBLIC ${PROJECT_SOURCE_DIR}/bench PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(softlane_measure
  PUBLIC softlane::static PRIVATE softlane_internal Threads::Threads)
set_source_files_properties(scalar.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-tree-vectorize;-fno-tree-slp-vectorize")

foreach(isa IN LISTS SOFTLANE_ISAS)
  string(TOUPPER ${isa} ISA)
  add_library(softlane_measure_${isa} OBJECT limit_loops.cpp)
  target_link_libraries(softlane_measure_${isa} PRIVATE softlane_internal)
  target_include_directories(softlane_measure_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/bench)
  target_include_directories(softlane_measure_${isa} SYSTEM PRIVATE ${SOFTLANE_HIGHWAY_INCLUDE_DIR})
  target_compile_definitions(softlane_measure_${isa} PRIVATE SOFTLANE_TARGET_${ISA})
  target_compile_options(softlane_measure_${isa} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-psabi>)
  target_compile_definitions(softlane_measure PRIVATE SOFTLANE_HAS_${ISA})
  target_sources(softlane_measure PRIVATE $<TARGET_OBJECTS:softlane_measure_${isa}>)
endforeach()
