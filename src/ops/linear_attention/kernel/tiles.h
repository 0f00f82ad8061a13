// Covers a small matrix with register tiles, and fetches the next tokens meanwhile.
#pragma once

#include "ops/linear_attention/kernels.h"
#include "simd/tile.h"
#include "tuning/tuning.h"

SOFTLANE_BEGIN_ISA

// The vectors in one step of padded_width.
inline constexpr int kWidthVectors = 16 / kLanes;
inline constexpr int kLinearRows = kTuning.of(SOFTLANE_THIS_ISA).linear_attention.tile_rows;

// Calls run(tile, row, column) along one band of `height` rows, with a cleared tile of that height.
template <int rows = kLinearRows, class Run>
HWY_INLINE void for_each_tile_in_band(int64_t row, int64_t height, int64_t width, const Run& run) {
  if constexpr (rows > 1) {
    if (height < rows) return for_each_tile_in_band<rows - 1>(row, height, width, run);
  }
  // Low tiles are wider, so that enough chains are under way to hide FMA's latency.
  constexpr int kWide = rows == 1 ? std::min(8, 4 * kWidthVectors) : rows == 2 ? 4 : 2;
  int64_t column = 0;
  if constexpr (kWide > kWidthVectors) {
    for (; column + kWide * kLanes <= width; column += kWide * kLanes) {
      Tile<rows, kWide> tile;
      tile.clear();
      run(tile, row, column);
    }
  }
  for (; column < width; column += kWidthVectors * kLanes) {
    Tile<rows, kWidthVectors> tile;
    tile.clear();
    run(tile, row, column);
  }
}

// The same for the rows from `first` to `end`, in bands of nearly equal height.
template <class Run>
HWY_INLINE void for_each_tile(int64_t first, int64_t end, int64_t width, const Run& run) {
  for (int64_t bands = ceil_div(end - first, kLinearRows); bands > 0; --bands) {
    const int64_t height = bands == 1 ? end - first : ceil_div(end - first, bands);
    for_each_tile_in_band(first, height, width, run);
    first += height;
  }
}

// Prefetches one head's next chunk a row at a time. All at once would stall on the misses.
class ChunkPrefetch {
 public:
  ChunkPrefetch(const Tensor& tensor, int64_t sequence, int64_t head, int64_t token)
      : rows_(tensor.strides[3] == 1 ? std::min(kChunkTokens, tensor.shape[2] - token) : 0),
        row_(address(tensor, rows_ > 0 ? offset_of(tensor, sequence, head, token) : 0)),
        step_(tensor.strides[2] * element_size(tensor.dtype)),
        bytes_(tensor.shape[3] * element_size(tensor.dtype)) {}

  HWY_INLINE void fetch_row() {
    if (rows_ <= 0) return;
    for (int64_t byte = 0; byte < bytes_; byte += kCacheLine) __builtin_prefetch(row_ + byte, 0, 2);
    --rows_;
    row_ += step_;
  }

 private:
  int64_t rows_;
  const std::byte* row_;
  int64_t step_;
  int64_t bytes_;
};

SOFTLANE_END_ISA
