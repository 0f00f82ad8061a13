// One block of K or of V: where a key source has found it, and what a product is given.
#pragma once

#include "formats/read_rows.h"
#include "ops/attention/kernel/key_bits.h"
#include "simd/math.h"

SOFTLANE_BEGIN_ISA

// A tile may begin at a block's last key, so this many rows can be read.
inline constexpr int kReadableKeys = kBlockKeys + 8;

struct KeyBlock {
  const Tensor& store;  // k or v, for its type, width and strides
  int heads;            // the task's KV heads
  float* scales;        // [heads][kBlockKeys], or null. The rows are not multiplied by them.
  int64_t start = -1;   // the position of key 0
  KeyRange range;
  bool evenly_spaced;
  bool in_fours;  // each four keys, from a multiple of four on, are evenly spaced
  // The first head's. A key outside `range`, or one that is not stored, has another key's row.
  const std::byte* rows[kReadableKeys];

  HWY_INLINE KeyBlock(const Tensor& tensor, int kv_heads, float* row_scales)
      : store(tensor), heads(kv_heads), scales(row_scales) {}

  [[nodiscard]] int64_t width() const { return store.shape[3]; }
  [[nodiscard]] int64_t head_offset(int head) const {
    return head * store.strides[1] * element_size(store.dtype);
  }
  [[nodiscard]] ScatteredRows rows_of(int head, KeyRange keys) const {
    return {rows + keys.begin, head_offset(head), keys.count(),
            width(),           store.dtype,       store.strides[3]};
  }
};

HWY_INLINE Vec finite_or_zero(Vec x) {
  return hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(kInfinity)), x);
}

// One head of a block as f32, for a product that cannot read it in place. It is made once for all
// of a task's panels.
class FloatCopy {
 public:
  // Floats from one row to the next. The extra line spreads rows over the cache's sets.
  static constexpr int64_t stride_for(int64_t width) {
    return round_up(width, kGroupElements) + kWidestLanes;
  }

  FloatCopy(int64_t width, Arena& arena)
      : stride_(stride_for(width)), memory_(arena.take<float>(kReadableKeys * stride_)) {}

  [[nodiscard]] int64_t stride() const { return stride_; }
  [[nodiscard]] float* row(int key) const { return memory_ + key * stride_; }

  // Rows are padded with zeros to whole groups. In those of `zeroed`, what is not finite becomes 0.
  // Returns false if it held all that already.
  bool fill(const KeyBlock& block, int head, KeyBits zeroed) {
    const Contents wanted{block.start, head, zeroed};
    if (std::exchange(contents_, wanted) == wanted) return false;
    read_rows(block.rows_of(head, block.range), row(block.range.begin), stride_);
    for (; zeroed != 0; zeroed &= zeroed - 1) {
      float* values = row(std::countr_zero(zeroed));
      for (int64_t i = 0; i < block.width(); i += kLanes)
        store(finite_or_zero(load(values + i)), values + i);
    }
    return true;
  }

  // Its memory, for another use until the next fill.
  float* lend() {
    contents_.start = -1;
    return memory_;
  }

 private:
  struct Contents {
    int64_t start;
    int head;
    KeyBits zeroed;
    bool operator==(const Contents&) const = default;
  };

  int64_t stride_;
  float* memory_;
  Contents contents_{-1, 0, 0};
};

// Finds the keys whose rows hold a NaN or an infinity, which a weight of 0 would not hide.
class NonFiniteKeys {
 public:
  // Looks at `keys`, and returns all that it has found in this block so far, in any head. `spare`
  // has room for a row.
  KeyBits find(const KeyBlock& block, KeyBits keys, float* spare) {
    if (std::exchange(start_, block.start) != block.start) checked_ = found_ = 0;
    keys &= ~checked_;
    checked_ |= keys;
    if (keys == 0 || block.store.dtype == SOFTLANE_I8 || block.width() == 0) return found_;
    if (are_finite_in(block, keys, spare)) return found_;
    for (; keys != 0; keys &= keys - 1) {
      if (!are_finite_in(block, keys & -keys, spare)) found_ |= keys & -keys;
    }
    return found_;
  }

 private:
  static HWY_NOINLINE bool are_finite_in(const KeyBlock& block, KeyBits keys, float* spare) {
    const std::byte* starts[kBlockKeys];
    int count = 0;
    for (; keys != 0; keys &= keys - 1) starts[count++] = block.rows[std::countr_zero(keys)];
    for (int head = 0; head < block.heads; ++head) {
      ScatteredRows rows = block.rows_of(head, {0, count});
      rows.starts = starts;
      if (!(rows.stride == 1 && rows.width >= kLanes ? are_finite(rows)
                                                     : are_copies_finite(rows, spare))) {
        return false;
      }
    }
    return true;
  }

  static bool are_copies_finite(ScatteredRows rows, float* spare) {
    const auto* copy = reinterpret_cast<const std::byte*>(spare);
    for (int64_t left = std::exchange(rows.count, 1); left > 0; --left, ++rows.starts) {
      read_rows(rows, spare, 0);
      if (!are_finite({&copy, 0, 1, round_up(rows.width, kLanes), SOFTLANE_F32, 1})) return false;
    }
    return true;
  }

  int64_t start_ = -1;
  KeyBits checked_ = 0;
  KeyBits found_ = 0;
};

SOFTLANE_END_ISA
