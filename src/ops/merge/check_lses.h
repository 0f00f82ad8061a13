#pragma once

#include "core/execution.h"
#include "ops/merge/problem.h"

namespace softlane::detail {

// Refuses a row whose leading parts tie at a size where their type has lost log(sum). Such parts
// would get equal weights, whatever their counts of keys. See core/log_sum.h.
void check_lses_can_be_weighed(const MergeProblem& problem, const Execution& execution);

}  // namespace softlane::detail
