#pragma once

#include "kernels/matmul/matmul.h"

namespace softlane::detail::reference {

void matmul(const MatmulProblem& problem);

}  // namespace softlane::detail::reference
