// The kernel that brings new keys or values into a cache's storage type.
#pragma once

#include "core/tensor.h"

namespace softlane::detail {

// An int8 row is x / scale, rounded to nearest even, with scale = max |x| / 127. Both quotients are
// f32. A row that holds a NaN or an infinity gets a NaN scale, so that attention shows it.
inline constexpr float kInt8Steps = 127;

// Some tokens of one head, and the dense rows that they go to.
struct RowsToStore {
  Tensor from;  // float [tokens, dim]
  void* to;
  DType dtype;
  float* scales;  // for I8
};

struct KvCacheKernels {
  void (*store_rows)(const RowsToStore&);
};

}  // namespace softlane::detail
