// The per-ISA loops behind limits.h.
#pragma once

#include <cstdint>

namespace softlane::measure {

// read() takes a multiple of this many floats.
inline constexpr int64_t kReadStep = 8 * 32;

// The results only keep the compiler from dropping the loops.
struct LimitLoops {
  int64_t flops_per_step;
  float (*multiply_add)(int64_t steps, float factor);
  // Reads 1, 2, 4 or 8 equal parts side by side, prefetching `ahead` floats on unless that is 0.
  float (*read)(const float* data, int64_t count, int streams, int64_t ahead);
};

}  // namespace softlane::measure
