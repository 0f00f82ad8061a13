// How an int8 cache stores a row, which is one token's key or value in one head. Every step is one
// f32 operation, so every ISA stores the same bytes.
//
// 1. The row is rotated, which spreads a large channel over all the others. Queries are rotated
//    alike, which leaves their scores as they were, and the output is rotated back.
// 2. A key has its head's anchor subtracted, if that makes it clearly smaller. The anchor is the
//    rotated first key, or zeros if that is not finite. So an offset that all keys share costs no
//    precision, while a first key that is unlike the others is not used for them. Attention adds
//    the query's score with the anchor back, for the keys whose scale is negative.
// 3. The scale is max |x| / 127, rounded up to bfloat16, and a code is x / scale, rounded to
//    nearest even. A row with a NaN or an infinity gets a NaN scale, so that attention shows it.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "softlane/attention.h"

namespace softlane::detail {

inline constexpr float kInt8Steps = 127;

// The anchor must bring max |x| below this share. Unrelated keys then hardly ever use it by chance.
inline constexpr float kAnchorGain = 0.75F;

// One step of the rotation: `size` channels from `first` on, a power of two, are multiplied by
// signs / sqrt(size) and then by a Hadamard matrix, in butterflies of span 1, 2, 4 and so on.
struct HadamardWindow {
  int64_t first;
  int64_t size;
  const float* signs;
};

// Without random signs, the transform would gather a constant row in one channel.
inline constexpr auto kRotationSigns = [] {
  std::array<float, SOFTLANE_MAX_HEAD_DIM> signs{};
  uint64_t state = 1;
  for (float& sign : signs) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    sign = state >> 63 != 0 ? -1 : 1;
  }
  return signs;
}();

// A head size that is no power of two takes two windows, which overlap.
constexpr int window_count(int64_t dim) {
  return std::has_single_bit(static_cast<uint64_t>(dim)) ? 1 : 2;
}

constexpr HadamardWindow hadamard_window(int64_t dim, int number) {
  const auto size = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(dim)));
  return {number * (dim - size), size, kRotationSigns.data() + number * size};
}

}  // namespace softlane::detail
