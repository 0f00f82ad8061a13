find_package(benchmark QUIET)
softlane_require(benchmark_FOUND "Google Benchmark for the benchmarks" libbenchmark-dev)

add_library(softlane_bench_harness STATIC harness.cpp)
target_link_libraries(softlane_bench_harness PUBLIC softlane::measure PRIVATE benchmark::benchmark)

# Each NAME_bench.cpp is a program of its own.
add_custom_target(benchmarks)
file(GLOB bench_sources CONFIGURE_DEPENDS *_bench.cpp)
foreach(source IN LISTS bench_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE softlane_bench_harness)
  add_dependencies(benchmarks ${name})
endforeach()

target_link_libraries(baseline_bench PRIVATE softlane::baseline)

# How compare.py measures the machine's limits.
add_library(limit_adapter MODULE comparison/native/limit_adapter.cpp)
target_link_libraries(limit_adapter PRIVATE softlane::measure)
