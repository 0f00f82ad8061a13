// Checks on where tensors lie: the last step before a call may write.
#pragma once

#include <initializer_list>

#include "core/execution.h"
#include "core/tensor.h"

namespace softlane::detail {

struct NamedTensor {
  const char* name;
  const Tensor& tensor;
  // For an output: the input that it may be the very same view of, for a call in place.
  const Tensor* may_be = nullptr;
};

// Every tensor that has elements has an aligned address, and no output overlaps itself, an input,
// another output or the workspace. Absent tensors are passed over.
void check_memory(std::initializer_list<NamedTensor> inputs,
                  std::initializer_list<NamedTensor> outputs, const Execution& execution);

}  // namespace softlane::detail
