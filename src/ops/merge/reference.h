#pragma once

#include "ops/merge/problem.h"

namespace softlane::detail::reference {

void merge(const MergeProblem& problem, const softlane_context& context);

}  // namespace softlane::detail::reference
