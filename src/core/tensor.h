// Tensors inside the library: the public struct, and arithmetic on its shape.
#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/dtypes.h"
#include "softlane/base.h"

namespace softlane::detail {

using Tensor = softlane_tensor;

// Storage types, as bits. Arithmetic is always f32.
struct F16 {
  uint16_t bits;
};
struct BF16 {
  uint16_t bits;
};

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

constexpr bool present(const Tensor& tensor) { return tensor.dtype != SOFTLANE_NONE; }

constexpr int64_t element_count(const Tensor& tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) count *= tensor.shape[axis];
  return count;
}

// The offset, in elements, of an index into the leading axes.
template <class... Index>
constexpr int64_t offset_of(const Tensor& tensor, Index... index) {
  int64_t offset = 0;
  int axis = 0;
  ((offset += static_cast<int64_t>(index) * tensor.strides[axis++]), ...);
  return offset;
}

// The offset of the `flat`-th index, in row-major order, into the first `axes` axes.
constexpr int64_t offset_of_flat(const Tensor& tensor, int axes, int64_t flat) {
  int64_t offset = 0;
  for (int axis = axes - 1; axis > 0; --axis) {
    offset += flat % tensor.shape[axis] * tensor.strides[axis];
    flat /= tensor.shape[axis];
  }
  return axes > 0 ? offset + flat * tensor.strides[0] : 0;
}

inline std::byte* address(const Tensor& tensor, int64_t offset) {
  return static_cast<std::byte*>(tensor.data) + offset * element_size(tensor.dtype);
}

// An element of an I32 or I64 tensor.
inline int64_t load_index(const Tensor& tensor, int64_t offset) {
  return tensor.dtype == SOFTLANE_I32 ? static_cast<const int32_t*>(tensor.data)[offset]
                                      : static_cast<const int64_t*>(tensor.data)[offset];
}

}  // namespace softlane::detail
