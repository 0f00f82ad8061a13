#pragma once

#include "core/tensor.h"

namespace softlane::detail {

// Some rows of a caller's tensor, as a kernel is given them. Strides count elements.
struct RowView {
  std::byte* data = nullptr;
  DType dtype = SOFTLANE_NONE;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  [[nodiscard]] bool present() const { return dtype != SOFTLANE_NONE; }
  // Whether a kernel can use the rows where they lie.
  [[nodiscard]] bool is_plain() const { return dtype == SOFTLANE_F32 && column_stride == 1; }
  // As on a middle axis: a cache line holds one element each of many rows.
  [[nodiscard]] bool has_adjacent_rows() const { return row_stride == 1 && column_stride != 1; }
  // The part that starts at [row, column].
  [[nodiscard]] RowView from(int64_t row, int64_t column = 0) const {
    const int64_t offset = row * row_stride + column * column_stride;
    return {data + offset * element_size(dtype), dtype, row_stride, column_stride};
  }
  [[nodiscard]] RowView transposed() const { return {data, dtype, column_stride, row_stride}; }
};

}  // namespace softlane::detail
