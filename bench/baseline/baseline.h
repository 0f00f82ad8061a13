// Softmax and attention in xsimd, sharing nothing with the library: what a careful programmer gets
// from SIMD without fusing. Benchmarks must beat it on every ISA, and tests ask its opinion.
#pragma once

#include <cstdint>

#include "measure/workloads.h"
#include "softlane/base.h"

namespace softlane::baseline {

// Row-major [rows, cols], in three passes: maximum, exponent and sum, division. y may be x.
void softmax(softlane_isa isa, const float* x, float* y, int64_t rows, int64_t cols);

// Row-major tensors of the workload's shapes. It stores each head's whole score matrix.
void attention(softlane_isa isa, const measure::AttentionWorkload& shape, const float* q,
               const float* k, const float* v, float* out);

}  // namespace softlane::baseline
