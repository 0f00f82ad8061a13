// What the formats' encoders have in common. The block types' steps are ggml's, operation for
// operation and never fused, so that the bytes are ggml's too.
#pragma once

#include <bit>
#include <cmath>

#include "formats/format.h"

SOFTLANE_BEGIN_ISA

using GroupCodes = std::array<IntVec, kGroupVectors>;

// `codes` are from 0 to 255.
HWY_INLINE void store_bytes(IntVec codes, std::byte* to) {
  const hn::Rebind<uint8_t, Floats> bytes;
  hn::StoreU(hn::DemoteTo(bytes, codes), bytes, reinterpret_cast<uint8_t*>(to));
}

HWY_INLINE void store_f16(float value, std::byte* to) {
  F16 halves[kLanes];
  store(splat(value), halves);
  std::memcpy(to, halves, sizeof(F16));
}

// The opposite of nibbles().
HWY_INLINE void store_nibbles(const GroupCodes& codes, std::byte* to) {
  const IntVec low = hn::Set(kInts, 15);
  for (int64_t v = 0; v < kGroupVectors / 2; ++v) {
    const IntVec high = hn::ShiftLeft<4>(hn::And(codes[v + kGroupVectors / 2], low));
    store_bytes(hn::Or(hn::And(codes[v], low), high), to + v * kLanes);
  }
}

// The opposite of fifth_bits().
HWY_INLINE void store_fifth_bits(const GroupCodes& codes, std::byte* to) {
  uint32_t word = 0;
  for (int v = 0; v < kGroupVectors; ++v) {
    uint8_t bits[8] = {};
    hn::StoreMaskBits(kInts, hn::Gt(codes[v], hn::Set(kInts, 15)), bits);
    word |= static_cast<uint32_t>(bits[0] | bits[1] << 8) << (v * kLanes);
  }
  std::memcpy(to, &word, sizeof word);
}

// Of a group's elements. Either may be 0 or -0 where the group has both.
struct Range {
  HWY_INLINE explicit Range(const float* x) {
    Vec low = load(x);
    Vec high = low;
    for (int i = kLanes; i < kGroupElements; i += kLanes) {
      low = hn::Min(low, load(x + i));
      high = hn::Max(high, load(x + i));
    }
    lowest = hn::GetLane(hn::MinOfLanes(kFloats, low));
    highest = hn::GetLane(hn::MaxOfLanes(kFloats, high));
  }

  float lowest;
  float highest;
};

HWY_INLINE float first_of_size(const float* x, float size) {
  while (std::abs(*x) != size) ++x;
  return *x;
}

// The first of the elements that are furthest from 0, or 0 itself.
HWY_INLINE float extreme(const float* x) {
  const Range range(x);
  if (range.highest != -range.lowest) {
    return range.highest > -range.lowest ? range.highest : range.lowest;
  }
  return range.highest == 0 ? 0 : first_of_size(x, range.highest);
}

// A scale too small to invert is 0 once it is stored.
HWY_INLINE Vec inverse_of(float scale) { return splat(std::isfinite(1 / scale) ? 1 / scale : 0); }

// min(top, trunc((x - minimum) / scale + offset)) for each element.
HWY_INLINE GroupCodes even_codes(const float* x, float minimum, float scale, float offset,
                                 int top) {
  GroupCodes codes;
  for (int64_t v = 0; v < kGroupVectors; ++v) {
    const Vec steps = hn::Mul(hn::Sub(load(x + v * kLanes), splat(minimum)), inverse_of(scale));
    codes[v] = hn::Min(hn::ConvertTo(kInts, hn::Add(steps, splat(offset))), hn::Set(kInts, top));
  }
  return codes;
}

// Stores a scale that gives the extreme element code 0, and zero the middle code.
template <int bits>
HWY_INLINE GroupCodes encode_centred(const float* x, std::byte* group) {
  constexpr float kMiddle = 1 << (bits - 1);
  const float scale = extreme(x) / -kMiddle;
  store_f16(scale, group);
  return even_codes(x, 0, scale, kMiddle + 0.5F, (1 << bits) - 1);
}

// Stores a scale and a minimum with which the codes span the elements.
template <int bits>
HWY_INLINE GroupCodes encode_from_minimum(const float* x, std::byte* group) {
  constexpr int kTop = (1 << bits) - 1;
  const Range range(x);
  const float minimum = range.lowest == 0 ? first_of_size(x, 0) : range.lowest;
  const float scale = std::abs(range.highest - minimum) / kTop;
  store_f16(scale, group);
  store_f16(minimum, group + 2);
  return even_codes(x, minimum, scale, 0.5F, kTop);
}

// Rounds to nearest even. A finite element is below the type's limit.
template <int fraction_bits>
HWY_INLINE void encode_fp8(const float* x, std::byte* group, uint32_t infinity, uint32_t nan) {
  constexpr uint32_t kBias = (1 << (6 - fraction_bits)) - 1;
  const Vec least_normal = splat(std::bit_cast<float>((128 - kBias) << 23));
  // Next to this, f32's step is fp8's subnormal step, so an addition does the rounding.
  const Vec rounder = hn::Mul(least_normal, splat(1 << (23 - fraction_bits)));
  for (int i = 0; i < kGroupElements; i += kLanes) {
    const Vec value = load(x + i);
    const Vec size = hn::Abs(value);
    const WordVec subnormal =
        hn::Sub(hn::BitCast(kWords, hn::Add(size, rounder)), hn::BitCast(kWords, rounder));
    WordVec bits = shift_rounding<23 - fraction_bits>(
        hn::Sub(hn::BitCast(kWords, size), hn::Set(kWords, (127 - kBias) << 23)));
    bits = select_words(hn::Lt(size, least_normal), subnormal, bits);
    bits = hn::Min(bits, hn::Set(kWords, infinity));
    bits = select_words(hn::Eq(value, value), bits, hn::Set(kWords, nan));
    const WordVec sign = hn::ShiftRight<24>(hn::BitCast(kWords, hn::Xor(value, size)));
    store_bytes(hn::BitCast(kInts, hn::Or(bits, sign)), group + i);
  }
}

SOFTLANE_END_ISA
