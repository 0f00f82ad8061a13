// The matrix product of a block of K or V, read by broadcast, and a panel's vectors of rows.
#pragma once

#include "ops/attention/kernel/prefetch.h"
#include "simd/tile.h"

SOFTLANE_BEGIN_ISA

// c = a b. With `add`, c = c * rescale + a b for the values, and c += a b for the scores. For the
// values, a is V transposed; for the scores it is K. The rows of b and c are panels' vectors.
struct PanelProduct {
  const float* a;
  int64_t a_stride;
  int64_t rows;
  int64_t depth;  // at least 1
  const float* b;
  float* c;
  const float* rescale;
  bool add;
};

// One or more tiles, from row `first` on.
template <bool values, int rows, int vectors>
HWY_INLINE void multiply_tiles(const PanelProduct& product, int64_t first, int64_t tiles,
                               Prefetcher& prefetcher) {
  const int64_t a_row = values ? 1 : product.a_stride;
  const int64_t a_step = values ? product.a_stride : 1;
  const float* a = product.a + first * a_row;
  float* c = product.c + first * kPanelRows;
  const auto at = [&](int row, int vector) { return c + row * kPanelRows + vector * kLanes; };
  const auto retire = [&](Vec sum, int row, int vector)
                          SOFTLANE_LAMBDA { store(sum, at(row, vector)); };
  Tile<rows, vectors> tile;
  tile.clear();
  tile.restart(a, a_row, product.b, [](Vec, int, int) SOFTLANE_LAMBDA {});
  for (;; c += rows * kPanelRows) {
    if (rows >= 4) prefetcher.step();
    tile.add_product(a + kRestartSteps * a_step, a_row, a_step,
                     product.b + kRestartSteps * kPanelRows, kPanelRows,
                     product.depth - kRestartSteps);
    if (product.add) {
      tile.for_each([&](Vec& sum, int row, int vector) SOFTLANE_LAMBDA {
        const Vec old = load(at(row, vector));
        sum = values ? hn::MulAdd(old, load(product.rescale + vector * kLanes), sum)
                     : hn::Add(old, sum);
      });
    }
    if (--tiles == 0) return tile.for_each(retire);
    a += rows * a_row;
    tile.restart(a, a_row, product.b, retire);
  }
}

template <bool values, int vectors>
HWY_NOINLINE void multiply_panel(const PanelProduct& given, Prefetcher& prefetcher) {
  const PanelProduct product = given;  // a copy that no store can alias
  constexpr int kRows = tile_rows(vectors, !values);
  const int64_t tiles = product.rows / kRows;
  if (tiles > 0) multiply_tiles<values, kRows, vectors>(product, 0, tiles, prefetcher);
  int64_t row = tiles * kRows;
  if (kRows > 4 && row + 4 <= product.rows) {
    multiply_tiles<values, 4, vectors>(product, std::exchange(row, row + 4), 1, prefetcher);
  }
  if (row + 2 <= product.rows) {
    multiply_tiles<values, 2, vectors>(product, std::exchange(row, row + 2), 1, prefetcher);
  }
  if (row < product.rows) multiply_tiles<values, 1, vectors>(product, row, 1, prefetcher);
}

SOFTLANE_END_ISA
