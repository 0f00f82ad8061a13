// One block of K or of V as the caller stores it: any type, strides and paging. It is read in place
// where the layout allows, and otherwise copied once, as f32, for all of a task's panels.
#pragma once

#include "ops/attention/kernel/visibility.h"

SOFTLANE_BEGIN_ISA

// Calls visit(run, first, count) for each evenly spaced run of `range`, with `first` in the block.
template <class Visit>
HWY_INLINE void for_each_run(const AttentionProblem& problem, const AttentionTask& task,
                             const Tensor& store, int64_t block, KeyRange range,
                             const Visit& visit) {
  for (int key = range.begin; key < range.end;) {
    const KeyRun run = problem.locate(store, task.sequence, task.kv_head, block + key);
    const auto count = static_cast<int>(std::min<int64_t>(run.keys, range.end - key));
    visit(run.data, key, count);
    key += count;
  }
}

class StoredBlock {
 public:
  // Floats from one copied row to the next. The extra line spreads rows over the cache's sets.
  static constexpr int64_t copy_stride(int64_t width) {
    const int64_t lines = ceil_div(width, kWidestLanes);
    return (lines | 1) * kWidestLanes;
  }

  StoredBlock(const Tensor& store, const Tensor& scale, float* copy)
      : store_(store), scale_(scale), copy_(copy) {}

  void open(const AttentionProblem& problem, const AttentionTask& task, int64_t block,
            KeyRange range) {
    range_ = range;
    start_head(0);
    const int64_t step = store_.strides[2] * element_size(store_.dtype);
    evenly_spaced_ = in_fours_ = true;
    for_each_run(problem, task, store_, block, range,
                 [&](const std::byte* run, int first, int count) {
                   for (int key = first; key < first + count; ++key, run += step)
                     stored_[key] = run;
                   evenly_spaced_ = first == range.begin;
                   in_fours_ = in_fours_ && (first | count) % 4 == 0;
                 });
    // Lanes past the range read a real key's row, and are hidden afterwards.
    std::fill(stored_, stored_ + range.begin, stored_[range.begin]);
    std::fill(stored_ + range.end, stored_ + kBlockKeys, stored_[range.begin]);
    if (!present(scale_)) return;
    std::fill_n(scales_, kBlockKeys, 0.0F);
    for_each_run(problem, task, scale_, block, range,
                 [&](const std::byte* run, int first, int count) SOFTLANE_LAMBDA {
                   read_floats(run, scale_.dtype, scale_.strides[2], scales_ + first, count);
                 });
  }

  // Turns to another of a joined task's KV heads. The rows below are that head's.
  void select(int head) {
    if (head != head_) start_head(head);
  }
  [[nodiscard]] int head() const { return head_; }

  [[nodiscard]] int64_t width() const { return store_.shape[3]; }
  // The scale of each key, or null if there are none. Rows below are not multiplied by it.
  [[nodiscard]] const float* scales() const { return present(scale_) ? scales_ : nullptr; }

  // Whether scattered(4) gives f32 rows in place, with each four of them key_stride() apart.
  [[nodiscard]] bool in_f32_fours() const {
    return in_fours_ && store_.dtype == SOFTLANE_F32 && store_.strides[3] == 1 && width() >= 4;
  }
  [[nodiscard]] int64_t key_stride() const { return store_.strides[2]; }

  // Each key's row of `dtype` begins at element `first` of `rows`. Its elements are adjacent, and
  // at least `least` of them can be read.
  struct Scattered {
    const std::byte* const* rows;
    int64_t first;
    DType dtype;
  };
  Scattered scattered(int least) {
    if (!copied_ && store_.strides[3] == 1 && width() >= least) {
      return {stored_, head_ * store_.strides[1], store_.dtype};
    }
    copy();
    for (int key = 0; key < kBlockKeys; ++key) {
      const int in_range = std::clamp(key, range_.begin, range_.end - 1);
      copied_rows_[key] = reinterpret_cast<const std::byte*>(copied_row(in_range));
    }
    return {copied_rows_, 0, SOFTLANE_F32};
  }

  // The rows from `key` on, as an f32 matrix, for `readers` panels.
  struct Matrix {
    const float* data;
    int64_t stride;
  };
  Matrix matrix(int key, int readers) {
    // Rows a multiple of 1 KiB apart crowd into a few cache sets, which a copy soon pays for.
    const bool crowded = store_.strides[2] % 256 == 0 && readers > 2;
    if (!copied_ && store_.dtype == SOFTLANE_F32 && store_.strides[3] == 1 && evenly_spaced_ &&
        !crowded) {
      return {stored_row<float>(key), store_.strides[2]};
    }
    copy();
    return {copied_row(key), copy_stride(width())};
  }

  // A weight of 0 does not hide an infinity or a NaN. So those in the rows of `keys` are replaced
  // by 0, in a copy. Returns all keys that this has happened to; read_stored has their true rows.
  KeyBits set_aside_non_finite(KeyBits keys) {
    keys &= ~checked_;
    if (keys == 0 || store_.dtype == SOFTLANE_I8) return non_finite_;
    checked_ |= keys;
    if (are_finite(keys)) return non_finite_;
    for (; keys != 0; keys &= keys - 1) {
      const int key = std::countr_zero(keys);
      if (are_finite(KeyBits{1} << key)) continue;
      copy();
      non_finite_ |= KeyBits{1} << key;
      for (float* at = copied_row(key); at < copied_row(key) + width(); at += kLanes) {
        store(hn::IfThenElseZero(hn::Lt(hn::Abs(load(at)), splat(kInfinity)), load(at)), at);
      }
    }
    return non_finite_;
  }

  void read_stored(int key, float* row) const {
    with_storage_type(store_.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      convert(stored_row<T>(key), store_.strides[3], row, 1, width());
    });
  }

 private:
  void start_head(int head) {
    head_ = head;
    copied_ = false;
    checked_ = non_finite_ = 0;
  }

  template <class T>
  [[nodiscard]] const T* stored_row(int key) const {
    return reinterpret_cast<const T*>(stored_[key]) + head_ * store_.strides[1];
  }
  [[nodiscard]] float* copied_row(int key) const { return copy_ + key * copy_stride(width()); }

  void copy() {
    if (copied_ || width() == 0) return;
    copied_ = true;
    with_storage_type(store_.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      const int64_t count = width();
      const int64_t stride = store_.strides[3];
      for (int key = range_.begin; key < range_.end; ++key) {
        float* row = copied_row(key);
        if (count % kLanes != 0) store(zero(), row + count / kLanes * kLanes);
        convert(stored_row<T>(key), stride, row, 1, count);
      }
    });
  }

  HWY_NOINLINE bool are_finite(KeyBits keys) {
    if (store_.strides[3] != 1 || width() < kLanes) copy();
    const int64_t last = (copied_ ? round_up(width(), kLanes) : width()) - kLanes;
    // x - x is +0 for every finite x, and NaN for the others.
    Vec flaws = zero();
    with_float_type(copied_ ? SOFTLANE_F32 : store_.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      for (; keys != 0 && width() > 0; keys &= keys - 1) {
        const int key = std::countr_zero(keys);
        const T* row = copied_ ? reinterpret_cast<const T*>(copied_row(key)) : stored_row<T>(key);
        Vec of_row = hn::Sub(load(row + last), load(row + last));
#pragma GCC unroll 4
        for (int64_t i = 0; i < last; i += kLanes)
          of_row = hn::Or(of_row, hn::Sub(load(row + i), load(row + i)));
        flaws = hn::Or(flaws, of_row);
      }
    });
    return hn::AllTrue(kFloats, hn::Eq(flaws, zero()));
  }

  const Tensor& store_;
  const Tensor& scale_;
  float* copy_;
  KeyRange range_;
  int head_;
  bool evenly_spaced_;
  bool in_fours_;
  bool copied_;
  KeyBits checked_;
  KeyBits non_finite_;
  const std::byte* stored_[kBlockKeys];  // the first KV head's
  const std::byte* copied_rows_[kBlockKeys];
  float scales_[kBlockKeys];
};

SOFTLANE_END_ISA
