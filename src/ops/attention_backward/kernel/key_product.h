// The two products that forward attention does not have, P^T dO and dS^T Q. They sum over rows, so
// a head's elements go across the lanes, and each weight is broadcast from its panel.
#pragma once

#include "ops/attention/products/many_rows.h"
#include "ops/attention_backward/kernels.h"
#include "simd/tile.h"

SOFTLANE_BEGIN_ISA

inline constexpr int kChunkPanels = kChunkRows / kPanelRows;
inline constexpr int kPanelScores = kPanelRows * kBlockKeys;

// An odd number of cache lines spreads rows over the cache's sets.
constexpr int64_t row_stride(int64_t width) {
  return (ceil_div(width, kWidestLanes) | 1) * kWidestLanes;
}

// sums[key] += the sum over a chunk's rows of weight(row, key) * rows[row], for one block's keys.
struct KeyProduct {
  const float* weights;  // each panel's, one after the other
  const int* depths;     // how many rows of each panel count
  KeyRange keys;         // aligned to 4
  const float* rows;     // row_stride(width) apart
  float* sums;           // sum_stride(width) apart
  int64_t width;
};

template <int keys, int vectors>
HWY_INLINE void add_key_tile(const KeyProduct& product, int key, int64_t column) {
  const int64_t stride = row_stride(product.width);
  Tile<keys, vectors> tile;
  tile.clear();
#pragma GCC unroll 1
  for (int panel = 0; panel < kChunkPanels; ++panel) {
    tile.add_product(product.weights + panel * kPanelScores + key * kPanelRows, kPanelRows, 1,
                     product.rows + panel * kPanelRows * stride + column, stride,
                     product.depths[panel]);
  }
  tile.for_each([&](Vec sum, int row, int vector) SOFTLANE_LAMBDA {
    float* at = product.sums + (key + row) * sum_stride(product.width) + column + vector * kLanes;
    store(hn::Add(load(at), sum), at);
  });
}

template <int vectors>
HWY_NOINLINE void add_key_columns(const KeyProduct product, int64_t column) {
  constexpr int kKeys = tile_rows(vectors);
  int key = product.keys.begin;
  for (; key + kKeys <= product.keys.end; key += kKeys) {
    add_key_tile<kKeys, vectors>(product, key, column);
  }
  if (kKeys > 4 && key + 4 <= product.keys.end) {
    add_key_tile<4, vectors>(product, std::exchange(key, key + 4), column);
  }
  if (kKeys % 4 != 0 && key < product.keys.end) add_key_tile<2, vectors>(product, key, column);
}

inline void add_key_product(const KeyProduct& product) {
  int64_t left = ceil_div(product.width, kLanes);
  int64_t column = 0;
  // Two tiles of 2 vectors beat 3 and 1.
  for (; left >= 3 && left != 4; left -= 3, column += 3 * kLanes)
    add_key_columns<3>(product, column);
  for (; left >= 2; left -= 2, column += 2 * kLanes) add_key_columns<2>(product, column);
  if (left == 1) add_key_columns<1>(product, column);
}

// Copies rows of `tensor`, times `scale`, for a KeyProduct. A weight of 0 would not hide a NaN or
// an infinity, so those become 0; they reach the keys that the row does see through its weights.
inline void copy_finite_rows(const Tensor& tensor, const Rows& rows, float scale, float* to) {
  const int64_t width = tensor.shape[3];
  const std::byte* starts[kPanelRows];
  rows.locate(tensor, starts);
  for (int row = 0; row < rows.count(); ++row, to += row_stride(width)) {
    store(zero(), to + std::max<int64_t>(width - 1, 0) / kLanes * kLanes);
    read_floats(starts[row], tensor.dtype, tensor.strides[3], to, width);
    for (int64_t i = 0; i < width; i += kLanes) {
      store(finite_or_zero(hn::Mul(load(to + i), splat(scale))), to + i);
    }
  }
}

SOFTLANE_END_ISA
