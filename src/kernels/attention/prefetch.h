// Brings in the rows that come next, a few lines at a time between multiplications. A burst of
// prefetches stalls as a burst of misses would. Two tensors advance together and in address order,
// which keeps the hardware's prefetcher running ahead on both.
#pragma once

#include <bit>

#include "kernels/attention/rows.h"

SOFTLANE_BEGIN_ISA

class Prefetcher {
 public:
  // Evenly spaced rows of a tensor, from `first` on.
  struct Stream {
    const std::byte* first;
    int64_t step;
    int64_t row_bytes;

    Stream(const Tensor& tensor, const std::byte* row, int64_t adjacent_heads = 1)
        : first(row),
          step(tensor.strides[2] * element_size(tensor.dtype)),
          row_bytes(adjacent_heads * tensor.shape[3] * element_size(tensor.dtype)) {}
  };

  void clear() {
    next_ = end_ = runs_;
    offset_ = pieces_ = 0;
  }

  // What does not fit in the queue is left to the hardware.
  void add(const Stream& a, const Stream& b, int64_t rows) {
    if (end_ == std::end(runs_)) return;
    int64_t bytes = std::max(a.row_bytes, b.row_bytes);
    if (a.step == a.row_bytes && b.step == b.row_bytes) bytes *= std::exchange(rows, 1);
    *end_++ = {reinterpret_cast<uintptr_t>(a.first),
               reinterpret_cast<uintptr_t>(b.first),
               a.step,
               b.step,
               bytes,
               rows};
    pieces_ += rows * ceil_div(bytes, kPieceBytes);
  }

  // Spreads what is queued over about this many calls of step().
  void pace(int64_t steps) {
    credit_ = 0;
    rate_ = pieces_ == 0 ? 0 : pieces_ * kOnePiece / std::max<int64_t>(steps, 1) + 1;
  }

  HWY_INLINE void step() {
    for (credit_ += rate_; credit_ >= kOnePiece; credit_ -= kOnePiece) {
      Run& run = *next_;
      if (run.bytes >= kLongRun) {
        const int64_t first = offset_ / 2;
        const int64_t second = first + run.bytes / 2;
        fetch(run, {first, second, first + kCacheLine, second + kCacheLine});
      } else {
        fetch(run,
              {offset_, offset_ + kCacheLine, offset_ + 2 * kCacheLine, offset_ + 3 * kCacheLine});
      }
      offset_ += kPieceBytes;
      if (HWY_LIKELY(offset_ < run.bytes)) continue;
      offset_ = 0;
      run.a += run.a_step;
      run.b += run.b_step;
      if (--run.rows == 0 && ++next_ == end_) credit_ = rate_ = 0;
    }
  }

 private:
  static constexpr int kPieceBytes = 4 * kCacheLine;
  static constexpr int kOnePiece = 256;
  // From this many bytes on, a run's halves are fetched side by side. More streams draw more
  // bandwidth, but short ones end before the hardware has picked them up.
  static constexpr int kLongRun = 32 << 10;

  // Addresses are numbers here, as they may run past a tensor's end. A prefetch cannot fault.
  struct Run {
    uintptr_t a;
    uintptr_t b;
    int64_t a_step;
    int64_t b_step;
    int64_t bytes;
    int64_t rows;
  };

  static HWY_INLINE void fetch(const Run& run, const int64_t (&offsets)[4]) {
    SOFTLANE_UNROLLED
    for (const int64_t offset : offsets) {
      __builtin_prefetch(std::bit_cast<const void*>(run.a + offset), 0, 2);
      __builtin_prefetch(std::bit_cast<const void*>(run.b + offset), 0, 2);
    }
  }

  Run runs_[16];
  Run* next_ = runs_;
  Run* end_ = runs_;
  int64_t offset_ = 0;
  int64_t pieces_ = 0;
  int64_t credit_ = 0;
  int64_t rate_ = 0;
};

SOFTLANE_END_ISA
