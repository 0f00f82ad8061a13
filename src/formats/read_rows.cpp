#include "formats/read_rows.h"

#include <cassert>

#include "formats/formats.h"

SOFTLANE_BEGIN_ISA
namespace {

// Calls visit(vector, column) for a row of adjacent elements. The last vector may overlap.
template <DType dtype, class Visit>
HWY_INLINE void for_each_vector(const std::byte* row, int64_t width, const Visit& visit) {
  constexpr int64_t kGroupBytes = row_bytes(dtype, kGroupElements);
  const std::byte* group = row;
  int64_t column = 0;
  for (; column + kGroupElements <= width; column += kGroupElements, group += kGroupBytes) {
    const Format<dtype> vectors(group);
    SOFTLANE_UNROLLED
    for (int v = 0; v < kGroupVectors; ++v) visit(vectors[v], column + v * kLanes);
  }
  if constexpr (!is_block_type(dtype)) {
#pragma GCC unroll 1
    for (; column < width; column += kLanes) {
      const int64_t inside = std::min(column, width - kLanes);
      visit(Format<dtype>(row + row_bytes(dtype, inside))[0], inside);
    }
  }
}

// For a row that is strided, or shorter than a vector.
template <DType dtype>
HWY_NOINLINE void gather_row(const std::byte* row, int64_t stride, int64_t width, float* to) {
  constexpr int64_t kSize = element_size(dtype);
  for (int64_t column = 0; column < width; column += kLanes) {
    alignas(float) std::byte elements[kLanes * kSize] = {};
    for (int64_t i = 0; i < std::min<int64_t>(kLanes, width - column); ++i) {
      std::memcpy(elements + i * kSize, row + (column + i) * stride * kSize, kSize);
    }
    store(Format<dtype>(elements)[0], to + column);
  }
}

template <DType dtype>
void read_rows_of(const ScatteredRows& given, float* to, int64_t to_stride) {
  const ScatteredRows rows = given;  // a copy that no store can alias
  for (int64_t i = 0; i < rows.count; ++i, to += to_stride) {
    const std::byte* row = rows.starts[i] + rows.offset;
    if constexpr (!is_block_type(dtype)) {
      if (rows.width % kGroupElements != 0) {
        float* last_group = to + (rows.width & -kGroupElements);
        for (int v = 0; v < kGroupVectors; ++v) store(zero(), last_group + v * kLanes);
      }
      if (rows.stride != 1 || rows.width < kLanes) {
        gather_row<dtype>(row, rows.stride, rows.width, to);
        continue;
      }
    }
    for_each_vector<dtype>(row, rows.width,
                           [=](Vec x, int64_t column) SOFTLANE_LAMBDA { store(x, to + column); });
  }
}

template <DType dtype>
bool are_finite_of(const ScatteredRows& rows) {
  // x - x is +0 for every finite x, and NaN for the others.
  Vec flaws = zero();
  for (int64_t i = 0; i < rows.count; ++i) {
    Vec of_row = zero();
    for_each_vector<dtype>(rows.starts[i] + rows.offset, rows.width,
                           [&](Vec x, int64_t)
                               SOFTLANE_LAMBDA { of_row = hn::Or(of_row, hn::Sub(x, x)); });
    flaws = hn::Or(flaws, of_row);
  }
  return hn::AllTrue(kFloats, hn::Eq(flaws, zero()));
}

constexpr auto kReadRows = table_of_formats([]<DType dtype>() { return &read_rows_of<dtype>; });
constexpr auto kAreFinite = table_of_formats([]<DType dtype>() { return &are_finite_of<dtype>; });

}  // namespace

void read_rows(const ScatteredRows& rows, float* to, int64_t to_stride) {
  assert(has_format(rows.dtype));
  if (rows.width > 0) kReadRows[rows.dtype](rows, to, to_stride);
}

bool are_finite(const ScatteredRows& rows) {
  assert(has_format(rows.dtype) && rows.stride == 1 && rows.width >= kLanes);
  return kAreFinite[rows.dtype](rows);
}

SOFTLANE_END_ISA
