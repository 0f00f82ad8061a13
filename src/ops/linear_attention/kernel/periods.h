// The sums in f64 that keep the running sums from drifting. See kernels.h.
#pragma once

#include <algorithm>
#include <limits>

#include "ops/linear_attention/kernels.h"
#include "simd/target.h"

SOFTLANE_BEGIN_ISA

// By squaring, since the bits of std::pow differ between machines.
inline double decay_over_period(double decay) {
  for (int64_t tokens = 1; tokens < kPeriodTokens; tokens *= 2) decay *= decay;
  return decay < std::numeric_limits<double>::min() ? 0 : decay;
}

HWY_NOINLINE inline void end_period(const LinearHeadState& state, double decay, bool causal) {
  const int64_t count = state.sum_count;
  if (state.marks->closed_tokens == kPeriodTokens) {
    std::copy_n(state.sums, count, state.older);
  } else {
    const double fade = decay_over_period(decay);
    const float* period = causal ? state.recent : state.sums;
    for (int64_t i = 0; i < count; ++i) state.older[i] = state.older[i] * fade + period[i];
  }
  std::fill_n(causal ? state.recent : state.sums, count, 0.0F);
  for (int64_t i = 0; causal && i < count; ++i) state.sums[i] = static_cast<float>(state.older[i]);
}

// After the last key of a call that is not causal, whose `sums` hold the last period alone.
inline void add_older_periods(const LinearHeadState& state) {
  for (int64_t i = 0; i < state.sum_count; ++i) {
    state.sums[i] = static_cast<float>(state.older[i] + state.sums[i]);
  }
}

SOFTLANE_END_ISA
