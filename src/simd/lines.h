// Brings rows of any float type and strides into the form that kernels compute on, and back.
#pragma once

#include <algorithm>
#include <type_traits>

#include "core/row_view.h"
#include "simd/read_block.h"

SOFTLANE_BEGIN_ISA

// Evenly spaced lines of adjacent elements.
template <class T>
struct LinesOf {
  T* data = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t line) const { return data + line * stride; }
};
using FloatLines = LinesOf<float>;

template <class T>
LinesOf<T> lines_of(const RowView& view) {
  return {reinterpret_cast<T*>(view.data), view.row_stride};
}

template <class T>
HWY_INLINE void copy_strided(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                             int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
}

// convert(), with one side f32 and adjacent, for long strided lines. Their elements are moved one
// by one, and converted apart from that, so that no vector load waits on the stores that fill it.
template <class From, class To>
HWY_INLINE void convert_strided(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                                int64_t count) {
  if (from_stride == 1 && to_stride == 1) return convert(from, 1, to, 1, count);
  if constexpr (std::is_same_v<From, To>) {
    copy_strided(from, from_stride, to, to_stride, count);
  } else {
    constexpr int64_t kPiece = 256;
    constexpr bool kWidens = std::is_same_v<To, float>;
    std::conditional_t<kWidens, From, To> narrow[kPiece];
    for (int64_t i = 0; i < count; i += kPiece) {
      const int64_t some = std::min(kPiece, count - i);
      if constexpr (kWidens) {
        copy_strided(from + i * from_stride, from_stride, narrow, 1, some);
        convert(narrow, 1, to + i, 1, some);
      } else {
        convert(from + i, 1, narrow, 1, some);
        copy_strided(narrow, 1, to + i * to_stride, to_stride, some);
      }
    }
  }
}

inline void read_lines(const RowView& from, int64_t lines, int64_t length, FloatLines to) {
  if (from.column_stride == 1 && from.row_stride == length && to.stride == length) {
    read_floats(from.data, from.dtype, 1, to.data, lines * length);
  } else if (from.has_adjacent_rows() && lines >= (from.dtype == SOFTLANE_F32 ? 4 : kLanes) &&
             length >= kLanes) {
    read_block({from.data, from.dtype, lines, length, 1, from.column_stride}, to.data, to.stride);
  } else {
    with_float_type(from.dtype, [&, from, to]<class T>(T) SOFTLANE_LAMBDA {
      const LinesOf<T> rows = lines_of<T>(from);
      for (int64_t line = 0; line < lines; ++line) {
        convert_strided(rows[line], from.column_stride, to[line], 1, length);
      }
    });
  }
}

// The rows where they lie if they are plain, else a copy in `spare`.
inline FloatLines plain_lines(const RowView& from, int64_t lines, int64_t length,
                              FloatLines spare) {
  if (from.is_plain()) return lines_of<float>(from);
  read_lines(from, lines, length, spare);
  return spare;
}

// The same for a kernel that takes whole vectors only: a copy is filled up with zeros.
inline FloatLines whole_vector_lines(const RowView& from, int64_t lines, int64_t length,
                                     FloatLines spare) {
  if (length % kLanes == 0) return plain_lines(from, lines, length, spare);
  for (int64_t line = 0; line < lines; ++line)
    store(zero(), spare[line] + length / kLanes * kLanes);
  read_lines(from, lines, length, spare);
  return spare;
}

// to[lane * to_row + i] = from[i][lane], for every lane and each i below `count`, which is 4 or
// more.
HWY_INLINE void lanes_to_rows(FloatLines from, int64_t count, float* to, int64_t to_row) {
  for (int64_t next = 0; next < count; next += 4) {
    const int64_t i = std::min(next, count - 4);  // the last ones overlap
    Vec columns[4] = {load(from[i]), load(from[i + 1]), load(from[i + 2]), load(from[i + 3])};
    store_columns(columns, [&](int lane) { return to + lane * to_row + i; });
  }
}

inline void write_lines(FloatLines from, int64_t lines, int64_t length, const RowView& to) {
  if (to.column_stride == 1 && to.row_stride == length && from.stride == length) {
    write_floats(from.data, to.data, to.dtype, 1, lines * length);
  } else if (to.dtype == SOFTLANE_F32 && to.has_adjacent_rows() && lines >= 4 && length >= kLanes) {
    for (int64_t next = 0; next < length; next += kLanes) {
      const int64_t i = std::min(next, length - kLanes);
      lanes_to_rows({from.data + i, from.stride}, lines, lines_of<float>(to.from(0, i)).data,
                    to.column_stride);
    }
  } else {
    with_float_type(to.dtype, [&, from, to]<class T>(T) SOFTLANE_LAMBDA {
      const LinesOf<T> rows = lines_of<T>(to);
      for (int64_t line = 0; line < lines; ++line) {
        convert_strided(from[line], 1, rows[line], to.column_stride, length);
      }
    });
  }
}

SOFTLANE_END_ISA
