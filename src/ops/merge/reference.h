#pragma once

#include "ops/merge/problem.h"

namespace softlane::detail::reference {

void merge(const MergeProblem& problem);

}  // namespace softlane::detail::reference
