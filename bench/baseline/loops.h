// The baseline's SIMD loops, compiled once per ISA. All matrices are row-major.
#pragma once

#include <cstdint>

#include "softlane/base.h"

namespace softlane::baseline {

struct Loops {
  // y = softmax(scale * x), for a scale above 0.
  void (*softmax_row)(const float* x, float* y, int64_t cols, float scale);
  // c[rows, cols] = a[rows, inner] b[inner, cols].
  void (*multiply)(const float* a, const float* b, float* c, int64_t rows, int64_t inner,
                   int64_t cols);
  // y[rows] = a[rows, cols] x[cols].
  void (*dot_rows)(const float* a, const float* x, float* y, int64_t rows, int64_t cols);
};

template <softlane_isa isa>
Loops compiled_loops();

}  // namespace softlane::baseline
