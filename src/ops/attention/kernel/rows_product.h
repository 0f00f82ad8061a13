// The matrix product of a few f32 rows and a block of any storage type, converted in registers.
#pragma once

#include "ops/attention/kernel/prefetch.h"
#include "simd/tile.h"

SOFTLANE_BEGIN_ISA

// The product a b, where a's rows are kBlockKeys floats apart and b's lie anywhere.
struct RowsProduct {
  enum Mode { kReplace, kAdd, kAddRescaled };

  const float* a;
  const std::byte* const* b;
  int64_t b_first;  // elements from those pointers to column 0
  int depth;
  int64_t b_step;  // elements from one vector of a row of b to the next
  int64_t begin;   // the columns of b and c, in vectors
  int64_t end;
  float* c;
  int64_t c_stride;
  Mode mode;
  const float* rescale;
  const float* start;  // if not null, sums laid out like c, whose chains this product continues
};

inline constexpr int kMaxTileRows = kMultipliesByLane ? tile_rows(4) : 6;
inline constexpr int kStepsPerPrefetch = 8;
constexpr int tile_vectors(int rows) { return std::min(4, kRegisters * 3 / 4 / rows); }

template <class T, int rows, int vectors>
HWY_INLINE void multiply_columns(const RowsProduct& product, int64_t column,
                                 Prefetcher& prefetcher) {
  const auto c = [&](int row, int vector) {
    return product.c + row * product.c_stride + (column + vector) * kLanes;
  };
  Tile<rows, vectors> tile;
  tile.clear();
  if (product.start != nullptr) {
    tile.for_each([&](Vec& sum, int row, int vector) SOFTLANE_LAMBDA {
      sum = load(product.start + (c(row, vector) - product.c));
    });
  }
  const auto b_row = [&](int64_t i) {
    return reinterpret_cast<const T*>(product.b[i]) + product.b_first + column * product.b_step;
  };
  const auto add_step = [&](int64_t i) SOFTLANE_LAMBDA {
    tile.add_outer_product(product.a + i, kBlockKeys, b_row(i), product.b_step);
  };
  int64_t i = 0;
  for (; i + kStepsPerPrefetch <= product.depth; i += kStepsPerPrefetch) {
    prefetcher.step();
    if constexpr (kMultipliesByLane) {
#pragma GCC unroll 1
      for (int64_t first = i; first < i + kStepsPerPrefetch; first += 4) {
        tile.add_four_steps(product.a + first, kBlockKeys,
                            [&](int step, int vector) SOFTLANE_LAMBDA {
                              return load(b_row(first + step) + vector * product.b_step);
                            });
      }
    } else {
#pragma GCC unroll 4
      for (int step = 0; step < kStepsPerPrefetch; ++step) add_step(i + step);
    }
  }
#pragma GCC unroll 1
  for (; i < product.depth; ++i) add_step(i);
  if (product.mode == RowsProduct::kAdd) {
    tile.for_each([&](Vec& sum, int row, int vector)
                      SOFTLANE_LAMBDA { sum = hn::Add(load(c(row, vector)), sum); });
  } else if (product.mode == RowsProduct::kAddRescaled) {
    tile.for_each([&](Vec& sum, int row, int vector) SOFTLANE_LAMBDA {
      sum = hn::MulAdd(load(c(row, vector)), splat(product.rescale[row]), sum);
    });
  }
  tile.for_each([&](Vec sum, int row, int vector) SOFTLANE_LAMBDA { store(sum, c(row, vector)); });
}

template <class T, int rows>
HWY_NOINLINE void multiply_rows(const RowsProduct& given, Prefetcher& prefetcher) {
  const RowsProduct product = given;  // a copy that no store can alias
  constexpr int kVectors = tile_vectors(rows);
  int64_t column = product.begin;
  // Two tiles of 2 vectors beat 3 and 1.
  for (; column + kVectors <= product.end && (kVectors != 3 || column + 4 != product.end);
       column += kVectors) {
    multiply_columns<T, rows, kVectors>(product, column, prefetcher);
  }
  for (; kVectors > 2 && column + 2 <= product.end; column += 2) {
    multiply_columns<T, rows, 2>(product, column, prefetcher);
  }
  if (column < product.end) multiply_columns<T, rows, 1>(product, column, prefetcher);
}

// Takes the rows in groups of nearly equal size.
HWY_INLINE void multiply(RowsProduct&& product, int rows, DType dtype, Prefetcher& prefetcher) {
  using Function = void (*)(const RowsProduct&, Prefetcher&);
  const Function* by_rows = with_storage_type(dtype, []<class T>(T) -> const Function* {
    static constexpr Function kTable[] = {multiply_rows<T, 1>, multiply_rows<T, 2>,
                                          multiply_rows<T, 3>, multiply_rows<T, 4>,
                                          multiply_rows<T, 5>, multiply_rows<T, kMaxTileRows>};
    return kTable;
  });
  for (int64_t groups = ceil_div(rows, kMaxTileRows); groups > 1; --groups) {
    const int taken = rows / static_cast<int>(groups);
    by_rows[taken - 1](product, prefetcher);
    product.a += taken * kBlockKeys;
    product.c += taken * product.c_stride;
    product.rescale += taken;
    if (product.start != nullptr) product.start += taken * product.c_stride;
    rows -= taken;
  }
  by_rows[rows - 1](product, prefetcher);
}

SOFTLANE_END_ISA
