// Attention and softmax as one would first write them: f32, plain loops, one thread, no SIMD.
// "Speed-up over scalar" is measured against these.
#pragma once

#include <cstdint>

#include "measure/workloads.h"

namespace softlane::measure {

// Row-major x and y of [rows, cols]; y may be x.
void scalar_softmax(const float* x, float* y, int64_t rows, int64_t cols);

// Row-major tensors of the workload's shapes, with the scale 1 / sqrt(d).
void scalar_attention(const AttentionWorkload& workload, const float* q, const float* k,
                      const float* v, float* out);

}  // namespace softlane::measure
