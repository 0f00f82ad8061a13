// Holds a kernel's results against the reference's, and times it.
#pragma once

#include <string>
#include <vector>

#include "harness/corpus.h"

namespace softlane::harness {

// The element whose error takes up most of its bound. The rounding to f16 or bf16 is no error.
struct Verdict {
  double error = 0;
  double share = 0;  // of the bound
  std::string place;
  double seconds = 0;  // of all the calls in the kernel's cases, if they were timed

  [[nodiscard]] bool passed() const { return share <= 1; }
};

// One verdict for each of `contexts`.
std::vector<Verdict> judge(const Kernel& kernel, const std::vector<Context>& contexts,
                           uint64_t seed, bool timed = false);

}  // namespace softlane::harness
