#pragma once

#include <vector>

#include "ops/linear_attention/problem.h"

namespace softlane::detail::reference {

// `sums` is [batch, kv_heads, dim, value_dim + 1], or empty before the first token: the decayed sum
// of f(k) (v, 1)^T. It takes in the problem's keys.
void linear_attention(const LinearProblem& problem, std::vector<double>& sums,
                      const softlane_context& context);

}  // namespace softlane::detail::reference
