// Compiled once per ISA, as a kernel is.
#include "harness/primitives.h"

#include <algorithm>

#include "simd/math.h"
#include "simd/tile.h"
#include "simd/transpose.h"

SOFTLANE_BEGIN_ISA
namespace {

template <Vec (*function)(Vec)>
void map(const float* x, float* y, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) store(function(load(x + i)), y + i);
}

void transpose_on_load(const float* x, float* y, int64_t size) {
  for (int64_t row = 0; row < size; row += kLanes) {
    for (int64_t column = 0; column < size; column += 4) {
      Vec columns[4];
      load_columns([=](int r) { return x + (row + r) * size + column; }, columns);
      for (int c = 0; c < 4; ++c) store(columns[c], y + (column + c) * size + row);
    }
  }
}

void transpose_on_store(const float* x, float* y, int64_t size) {
  for (int64_t row = 0; row < size; row += kLanes) {
    for (int64_t column = 0; column < size; column += 4) {
      Vec columns[4];
      for (int c = 0; c < 4; ++c) columns[c] = load(x + (column + c) * size + row);
      store_columns(columns, [=](int r) { return y + (row + r) * size + column; });
    }
  }
}

void tile_product(const float* a, const float* b, float* c, int64_t size) {
  constexpr int kVectors = kRegisters / 8;
  constexpr int kRows = tile_rows(kVectors);
  for (int64_t next = 0; next < size; next += kRows) {
    const int64_t row = std::min(next, size - kRows);  // the last tile overlaps the one before
    for (int64_t column = 0; column < size; column += kVectors * kLanes) {
      Tile<kRows, kVectors> tile;
      tile.clear();
      tile.add_product(a + row * size, size, 1, b + column, size, size);
      tile.for_each([=](Vec sum, int r, int v) SOFTLANE_LAMBDA {
        store(sum, c + (row + r) * size + column + v * kLanes);
      });
    }
  }
}

constexpr harness::Primitives kPrimitives{map<exp>,          map<tanh>,          map<log>,
                                          transpose_on_load, transpose_on_store, tile_product};

}  // namespace
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(harness::Primitives, kPrimitives)
