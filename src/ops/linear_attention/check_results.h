// Whether f32 had the range for a task.
//
// Unlike softmax, linear attention has no maximum to take away, so finite inputs can overflow its
// sums or underflow all of a query's weights. The kernel only notes results that look odd. A NaN in
// the input or a padded token gives such results too, so the inputs are examined here.
#pragma once

#include <cstdint>

#include "ops/linear_attention/kernels.h"

namespace softlane::detail {

enum class RangeFault : uint8_t { kNone, kOverflow, kUnderflow };

// Also keeps the state's `non_finite_by`.
RangeFault find_range_fault(const LinearProblem& problem, const LinearTask& task,
                            const LinearHeadState& state, const LinearDoubts& doubts,
                            const Interruption& interruption);

[[noreturn]] void fail_out_of_range(RangeFault fault);

}  // namespace softlane::detail
