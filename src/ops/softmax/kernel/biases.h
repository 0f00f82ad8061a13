#pragma once

#include "simd/lines.h"
#include "simd/math.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

inline FloatLines read_f64_visibility(const RowView& mask, int64_t rows, int64_t width,
                                      FloatLines spare) {
  for (int64_t row = 0; row < rows; ++row) {
    const double* added = lines_of<double>(mask)[row];
    for (int64_t i = 0; i < round_up(width, kLanes); ++i) {
      spare[row][i] = i < width && added[i * mask.column_stride] == -kInfinity ? -kInfinity : 0;
    }
  }
  return spare;
}

// A mask of any type as what it adds to the scores, in lines of whole vectors. Of an f64 mask, only
// whether it hides is kept.
inline FloatLines read_biases(const RowView& mask, bool true_hides, int64_t rows, int64_t width,
                              FloatLines spare) {
  if (mask.row_stride == 0) {
    rows = 1;
    spare.stride = 0;
  }
  if (mask.dtype == SOFTLANE_F64) return read_f64_visibility(mask, rows, width, spare);
  if (mask.dtype != SOFTLANE_BOOL) return whole_vector_lines(mask, rows, width, spare);
  const Vec if_false = splat(true_hides ? 0 : -kInfinity);
  const Vec if_true = splat(true_hides ? -kInfinity : 0);
  for (int64_t row = 0; row < rows; ++row) {
    float* biases = spare[row];
    store(zero(), biases + (width - 1) / kLanes * kLanes);
    convert(lines_of<int8_t>(mask)[row], mask.column_stride, biases, 1, width);
    for (int64_t i = 0; i < width; i += kLanes) {
      store(hn::IfThenElse(hn::Eq(load(biases + i), zero()), if_false, if_true), biases + i);
    }
  }
  return spare;
}

}  // namespace softmax
SOFTLANE_END_ISA
