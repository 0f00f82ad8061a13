#pragma once

#include "common/merge_problem.h"

namespace softlane::detail::reference {

void merge(const MergeProblem& problem);

}  // namespace softlane::detail::reference
