// One element of any type as a double: for the reference, and for checking small option tensors.
#pragma once

#include "core/tensor.h"

namespace softlane::detail {

// With a block type, `data` must be the start of a row, and `offset` counts elements along it.
double load_element(const Tensor& tensor, int64_t offset);

// Rounds once, to nearest even. The tensor has a float or fp8 type.
void store_element(const Tensor& tensor, int64_t offset, double value);

}  // namespace softlane::detail
