// Brings in the rows that come next, a few lines at a time between multiplications. A burst of
// prefetches stalls as a burst of misses would. Two tensors advance together and in address order,
// which keeps the hardware's prefetcher running ahead on both.
#pragma once

#include <bit>

#include "ops/attention/kernel/rows.h"

SOFTLANE_BEGIN_ISA

class Prefetcher {
 public:
  // From this many bytes on, a run's halves are fetched side by side. More streams draw more
  // bandwidth, but short ones end before the hardware has picked them up.
  static constexpr int kLongRun = 16 << 10;

  // Evenly spaced rows of bytes. Addresses are numbers here, as they may run past a tensor's end. A
  // prefetch cannot fault.
  struct Stream {
    uintptr_t first;
    int64_t step;
    int64_t row_bytes;
    int64_t rows;

    // Some tokens of some heads, in address order. Of several heads, either the heads or the tokens
    // are adjacent.
    static Stream of(const Tensor& tensor, const std::byte* start, int64_t tokens,
                     int64_t heads = 1) {
      const auto first = reinterpret_cast<uintptr_t>(start);
      const int64_t size = element_size(tensor.dtype);
      const int64_t width = tensor.shape[3];
      Stream stream = heads == 1 || tensor.strides[1] == width
                          ? Stream{first, tensor.strides[2] * size, heads * width * size, tokens}
                          : Stream{first, tensor.strides[1] * size, tokens * width * size, heads};
      if (stream.step == stream.row_bytes) stream.row_bytes *= std::exchange(stream.rows, 1);
      return stream;
    }

    [[nodiscard]] std::pair<Stream, Stream> halves() const {
      const int64_t half_rows = ceil_div(rows, 2);
      const int64_t half_bytes = rows == 1 ? row_bytes / 2 : row_bytes;
      const int64_t gap = rows == 1 ? half_bytes : rows / 2 * step;
      return {{first, step, half_bytes, half_rows}, {first + gap, step, half_bytes, half_rows}};
    }
  };

  void clear() {
    next_ = end_ = runs_;
    offset_ = pieces_ = 0;
  }

  void add(const Stream& a, const Stream& b) {
    if (a.rows == b.rows) return add_run(a, b);
    add(a);
    add(b);
  }
  void add(const Stream& stream) {
    const auto [first, second] = stream.halves();
    add_run(first, second);
  }

  // Spreads what is queued over about this many calls of step().
  void pace(int64_t steps) {
    credit_ = 0;
    rate_ = pieces_ == 0 ? 0 : pieces_ * kOnePiece / std::max<int64_t>(steps, 1) + 1;
  }

  HWY_INLINE void step() {
    for (credit_ += rate_; credit_ >= kOnePiece; credit_ -= kOnePiece) {
      Run& run = *next_;
      SOFTLANE_UNROLLED
      for (const int64_t offset : {offset_, offset_ + run.gap}) {
        fetch(run.a + offset);
        fetch(run.b + offset);
        fetch(run.a + offset + kCacheLine);
        fetch(run.b + offset + kCacheLine);
      }
      offset_ += run.advance;
      if (HWY_LIKELY(offset_ < run.end)) continue;
      offset_ = 0;
      run.a += run.a_step;
      run.b += run.b_step;
      if (--run.rows == 0 && ++next_ == end_) credit_ = rate_ = 0;
    }
  }

 private:
  static constexpr int kPieceBytes = 4 * kCacheLine;
  static constexpr int kOnePiece = 256;

  struct Run {
    uintptr_t a;
    uintptr_t b;
    int64_t a_step;
    int64_t b_step;
    int64_t gap;  // from one pair of a piece's lines to the other
    int64_t advance;
    int64_t end;
    int64_t rows;
  };

  // What does not fit in the queue is left to the hardware.
  void add_run(const Stream& a, const Stream& b) {
    if (end_ == std::end(runs_)) return;
    const int64_t bytes = std::max(a.row_bytes, b.row_bytes);
    const bool halved = bytes >= kLongRun;
    *end_++ = {a.first,
               b.first,
               a.step,
               b.step,
               halved ? bytes / 2 : kPieceBytes / 2,
               halved ? kPieceBytes / 2 : kPieceBytes,
               halved ? bytes / 2 : bytes,
               a.rows};
    pieces_ += a.rows * ceil_div(bytes, kPieceBytes);
  }

  static HWY_INLINE void fetch(uintptr_t address) {
    __builtin_prefetch(std::bit_cast<const void*>(address), 0, 2);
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
