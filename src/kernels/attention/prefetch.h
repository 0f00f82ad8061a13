// Brings in the next block's rows a few at a time, between multiplications. The hardware's own
// prefetcher only runs while loads do, and a burst of prefetches stalls as a burst of misses would.
#pragma once

#include "kernels/attention/kernels.h"
#include "kernels/simd/target.h"

SOFTLANE_BEGIN_ISA

class Prefetcher {
 public:
  void clear() { next_ = count_ = 0; }

  void add(const std::byte* const* rows, int count, int64_t row_bytes) {
    count = std::min(count, kCapacity - count_);
    std::copy_n(rows, count, rows_ + count_);
    std::fill_n(bytes_ + count_, count, static_cast<uint16_t>(row_bytes));
    count_ += count;
  }

  // Spreads the rows over about this many calls of step().
  void pace(int64_t steps) {
    credit_ = 0;
    rate_ = count_ * kOneRow / static_cast<int>(std::max<int64_t>(steps, 1)) + 1;
  }

  HWY_INLINE void step() {
    credit_ += rate_;
    for (; credit_ >= kOneRow && next_ < count_; credit_ -= kOneRow, ++next_) {
      const std::byte* end = rows_[next_] + bytes_[next_];
      for (const std::byte* line = rows_[next_]; line < end; line += kCacheLine) {
        __builtin_prefetch(line, 0, 2);
      }
    }
  }

 private:
  static constexpr int kCapacity = 2 * kBlockKeys;
  static constexpr int kOneRow = 256;

  const std::byte* rows_[kCapacity];
  uint16_t bytes_[kCapacity];
  int count_ = 0;
  int next_ = 0;
  int credit_ = 0;
  int rate_ = 0;
};

SOFTLANE_END_ISA
