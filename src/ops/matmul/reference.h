#pragma once

#include "ops/matmul/kernels.h"

namespace softlane::detail::reference {

void matmul(const MatmulProblem& problem);

}  // namespace softlane::detail::reference
