# softlane::baseline: softmax and unfused attention in xsimd, for benchmarks and tests.
find_path(SOFTLANE_XSIMD_INCLUDE_DIR xsimd/xsimd.hpp)
softlane_require(SOFTLANE_XSIMD_INCLUDE_DIR "xsimd for the tests and benchmarks"
  "libxsimd-dev, or pass -DSOFTLANE_BUILD_TESTS=OFF")

add_library(softlane_baseline STATIC baseline.cpp)
add_library(softlane::baseline ALIAS softlane_baseline)
target_link_libraries(softlane_baseline PUBLIC softlane::measure)

# xsimd takes its ISA from the compiler's flags. Without any, it has SSE2 or NEON.
# GCC 12 warns about its own AVX-512 headers.
set(flags_avx512 -mavx512f -mavx512cd -mavx512dq -mavx512bw -mfma
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
set(flags_avx2 -mavx2 -mfma)
set(flags_sse4 -msse4.2)
foreach(isa IN LISTS SOFTLANE_ISAS)
  string(TOUPPER SOFTLANE_ISA_${isa} constant)
  list(APPEND constants ${constant})
  set(loops softlane_baseline_${isa})
  add_library(${loops} OBJECT loops.cpp)
  target_include_directories(${loops} PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(${loops} SYSTEM PRIVATE ${SOFTLANE_XSIMD_INCLUDE_DIR})
  # A namespace per ISA, and inlining in every build type, keep wide instructions out of the rest.
  target_compile_definitions(${loops} PRIVATE BASELINE_ISA=${constant} xsimd=xsimd_${isa})
  target_compile_options(${loops} PRIVATE -O3 ${flags_${isa}})
  target_sources(softlane_baseline PRIVATE $<TARGET_OBJECTS:${loops}>)
endforeach()
list(JOIN constants , constants)
target_compile_definitions(softlane_baseline PRIVATE BASELINE_ISAS=${constants})
