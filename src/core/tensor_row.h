#pragma once

#include "core/element.h"

namespace softlane::detail::reference {

// One row of a tensor along an axis. Rows are numbered in row-major order of the other axes.
class TensorRow {
 public:
  TensorRow(const Tensor& tensor, int axis, int64_t number) : tensor_(tensor), axis_(axis) {
    if (!present(tensor)) return;
    Tensor others = tensor;
    others.shape[axis] = 1;
    first_ = offset_of_flat(others, others.rank, number);
  }

  double operator[](int64_t i) const { return load_element(tensor_, offset(i)); }
  void set(int64_t i, double value) const { store_element(tensor_, offset(i), value); }

 private:
  [[nodiscard]] int64_t offset(int64_t i) const { return first_ + i * tensor_.strides[axis_]; }

  const Tensor& tensor_;
  int axis_;
  int64_t first_ = 0;
};

// 0 for an empty tensor.
inline int64_t row_count(const Tensor& tensor, int axis) {
  return tensor.shape[axis] == 0 ? 0 : element_count(tensor) / tensor.shape[axis];
}

}  // namespace softlane::detail::reference
