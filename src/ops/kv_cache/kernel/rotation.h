// The int8 cache's rotation of one row, in place. Each element goes through the same additions at
// any vector width, so the bits are the same on every ISA.
#pragma once

#include <cmath>

#include "ops/kv_cache/int8_format.h"
#include "simd/storage.h"

SOFTLANE_BEGIN_ISA

// The butterflies whose two elements lie in one vector.
template <int span = 1>
HWY_INLINE Vec butterflies_within(Vec x) {
  if constexpr (span == kLanes) {
    return x;
  } else {
    const IntVec lanes = hn::Iota(kInts, 0);
    const IntVec bit = hn::Set(kInts, span);
    const Vec partner = hn::TableLookupLanes(x, hn::IndicesFromVec(kFloats, hn::Xor(lanes, bit)));
    constexpr int kToSignBit = 31 - std::countr_zero(unsigned{span});
    const Vec flip = hn::BitCast(kFloats, hn::ShiftLeft<kToSignBit>(hn::And(lanes, bit)));
    return butterflies_within<2 * span>(hn::Add(partner, hn::Xor(x, flip)));
  }
}

inline void apply_hadamard(float* x, int64_t size) {
  if (size < kLanes) {
    for (int64_t span = 1; span < size; span *= 2) {
      for (int64_t i = 0; i < size; i = (i + span + 1) & ~span) {
        const float high = x[i + span];
        x[i + span] = x[i] - high;
        x[i] += high;
      }
    }
    return;
  }
  for (int64_t i = 0; i < size; i += kLanes) store(butterflies_within(load(x + i)), x + i);
  for (int64_t span = kLanes; span < size; span *= 2) {
    for (int64_t i = 0; i < size; i = (i + span + kLanes) & ~span) {
      const Vec low = load(x + i);
      const Vec high = load(x + i + span);
      store(hn::Add(low, high), x + i);
      store(hn::Sub(low, high), x + i + span);
    }
  }
}

// Adding 0 keeps the signs from turning a row of zeros into -0.
inline void apply_signs(float* x, const HadamardWindow& window) {
  const float norm = 1 / std::sqrt(static_cast<float>(window.size));
  int64_t i = 0;
  for (; i + kLanes <= window.size; i += kLanes) {
    const Vec factor = hn::Mul(load(window.signs + i), splat(norm));
    store(hn::Add(hn::Mul(load(x + i), factor), zero()), x + i);
  }
  for (; i < window.size; ++i) x[i] = x[i] * (window.signs[i] * norm) + 0;
}

inline void rotate_row(float* row, int64_t dim) {
  for (int number = 0; number < window_count(dim); ++number) {
    const HadamardWindow window = hadamard_window(dim, number);
    apply_signs(row + window.first, window);
    apply_hadamard(row + window.first, window.size);
  }
}

inline void rotate_row_back(float* row, int64_t dim) {
  for (int number = window_count(dim) - 1; number >= 0; --number) {
    const HadamardWindow window = hadamard_window(dim, number);
    apply_hadamard(row + window.first, window.size);
    apply_signs(row + window.first, window);
  }
}

SOFTLANE_END_ISA
