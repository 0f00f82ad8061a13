// Sets and ranges of the keys in one block.
#pragma once

#include <bit>
#include <cassert>

#include "ops/attention/kernels.h"
#include "simd/target.h"

SOFTLANE_BEGIN_ISA

// Bit j stands for the block's key j.
using KeyBits = uint64_t;

constexpr KeyBits keys_below(int64_t end) {
  if (end >= kBlockKeys) return ~KeyBits{0};
  return end > 0 ? (KeyBits{1} << end) - 1 : 0;
}

constexpr KeyBits keys_between(int64_t begin, int64_t end) {
  return keys_below(end) & ~keys_below(begin);
}

// Keys of one block, counted from its start.
struct KeyRange {
  int begin;
  int end;

  static constexpr KeyRange around(KeyBits keys) {
    return {std::countr_zero(keys), kBlockKeys - std::countl_zero(keys)};
  }
  [[nodiscard]] constexpr int count() const { return end - begin; }
  [[nodiscard]] constexpr KeyBits bits() const { return keys_between(begin, end); }
  [[nodiscard]] constexpr KeyRange aligned(int step) const {
    return {begin & -step, (end + step - 1) & -step};
  }
  [[nodiscard]] constexpr bool is_aligned(int step) const { return (begin | end) % step == 0; }
};

SOFTLANE_END_ISA
