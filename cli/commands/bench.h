// softlane bench: each ISA on each workload, beside the machine's limit and plain scalar code.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace softlane::cli {

struct BenchOptions {
  std::vector<std::string> workloads;  // names or groups; all of them if there is no shape either
  std::vector<std::string> shapes;     // as "heads=8,n=512,d=64" or "rows=64,cols=1000"
  std::vector<std::string> isas;       // default: all that this CPU runs
  int32_t threads = 1;
  double seconds = 0.2;  // for each workload and ISA
  bool json = false;
};

void run_bench(const BenchOptions& options);

}  // namespace softlane::cli
