// Copies a block of a matrix, of any float type and strides, to row-major f32.
#pragma once

#include "simd/storage.h"
#include "simd/transpose.h"

SOFTLANE_BEGIN_ISA

// to[i * to_row + lane] = from[lane * from_row + i], for every lane and each i below `count`.
HWY_INLINE void transpose_lines(const float* from, int64_t from_row, float* to, int64_t to_row,
                                int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    Vec columns[4];
    load_columns([&](int lane) { return from + lane * from_row + i; }, columns);
    SOFTLANE_UNROLLED
    for (int c = 0; c < 4; ++c) store(columns[c], to + (i + c) * to_row);
  }
  for (; i < count; ++i) store(load_some(from + i, kLanes, from_row), to + i * to_row);
}

// The same from any float type, which is widened a piece at a time.
template <class T>
HWY_INLINE void transpose_lines(const T* from, int64_t from_row, float* to, int64_t to_row,
                                int64_t count) {
  constexpr int64_t kPiece = 64;
  HWY_ALIGN float widened[kLanes * kPiece];
  for (int64_t i = 0; i < count; i += kPiece) {
    const int64_t some = std::min(kPiece, count - i);
    for (int lane = 0; lane < kLanes; ++lane) {
      convert(from + lane * from_row + i, 1, widened + lane * kPiece, 1, some);
    }
    transpose_lines(static_cast<const float*>(widened), kPiece, to + i * to_row, to_row, some);
  }
}

struct StridedBlock {
  const void* data;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

// to[r * to_row + c] = block[r, c]. No other element is read or written.
inline void read_block(const StridedBlock& block, float* to, int64_t to_row) {
  with_float_type(block.dtype, [&, block]<class T>(T) SOFTLANE_LAMBDA {
    const T* from = static_cast<const T*>(block.data);
    if (block.row_stride == 1 && block.column_stride != 1 && block.columns >= kLanes) {
      for (int64_t next = 0; next < block.columns; next += kLanes) {
        const int64_t c = std::min(next, block.columns - kLanes);  // the last ones overlap
        transpose_lines(from + c * block.column_stride, block.column_stride, to + c, to_row,
                        block.rows);
      }
      return;
    }
    for (int64_t r = 0; r < block.rows; ++r) {
      convert(from + r * block.row_stride, block.column_stride, to + r * to_row, 1, block.columns);
    }
  });
}

SOFTLANE_END_ISA
