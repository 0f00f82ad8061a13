// Holds a kernel's results against the reference's.
#pragma once

#include <string>
#include <vector>

#include "cli/selftest/corpus.h"

namespace softlane::cli {

// The element whose error takes up most of its bound. The rounding to f16 or bf16 is no error.
struct Verdict {
  double error = 0;
  double share = 0;  // of the bound
  std::string place;

  [[nodiscard]] bool passed() const { return share <= 1; }
};

// One verdict for each of `contexts`.
std::vector<Verdict> judge(const Kernel& kernel, const std::vector<Context>& contexts,
                           uint64_t seed);

}  // namespace softlane::cli
