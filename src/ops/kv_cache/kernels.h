// The kernels of the int8 cache, whose format is in int8_format.h. The other types need only those
// of ops/quantize. In each, `dim` is from 1 to SOFTLANE_MAX_HEAD_DIM.
#pragma once

#include "core/row_view.h"

namespace softlane::detail {

// Some tokens of one head, and the dense rows that they go to.
struct RowsToStore {
  RowView from;
  int64_t rows;
  int64_t dim;
  const float* anchor;  // null for values
  int8_t* codes;
  BF16* scales;
};

struct RowsToRotate {
  RowView from;
  RowView to;
  int64_t rows;
  int64_t dim;
};

// shifts[row] = scale * (the rotated row . anchor), in the type of the rotated rows.
struct AnchorScores {
  const float* anchor;
  double scale;
  void* shifts;
};

struct KvCacheKernels {
  void (*store_rows)(const RowsToStore&);
  // `to` is plain f32; the reference also takes f64. `scores` may be null.
  void (*rotate)(const RowsToRotate&, const AnchorScores* scores);
  // `from` is as rotate's `to`, and is overwritten.
  void (*rotate_back)(const RowsToRotate&);
};

}  // namespace softlane::detail
