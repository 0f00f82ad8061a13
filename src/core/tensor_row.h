#pragma once

#include "core/element.h"

namespace softlane::detail::reference {

// One row of a tensor along an axis. Rows are numbered in row-major order of the other axes.
// A block type has rows along its last axis only, and they cannot be set.
class TensorRow {
 public:
  TensorRow(const Tensor& tensor, int axis, int64_t number)
      : row_(tensor), stride_(tensor.strides[axis]) {
    if (!present(tensor) || element_count(tensor) == 0) return;
    row_.shape[axis] = 1;
    row_.data = address(tensor, offset_of_flat(row_, row_.rank, number));
  }

  double operator[](int64_t i) const { return load_element(row_, i * stride_); }
  void set(int64_t i, double value) const { store_element(row_, i * stride_, value); }

 private:
  Tensor row_;
  int64_t stride_;
};

// 0 for an empty tensor.
inline int64_t row_count(const Tensor& tensor, int axis) {
  return tensor.shape[axis] == 0 ? 0 : element_count(tensor) / tensor.shape[axis];
}

}  // namespace softlane::detail::reference
