// Attention's gradients straight from the chain rule: scalar, f64, one query at a time.
#pragma once

#include "ops/attention_backward/problem.h"

namespace softlane::detail::reference {

// Works from q, k and v alone, so the roundings in the forward's out and lse do not reach it.
void attention_backward(const AttentionBackwardProblem& problem, const softlane_context& context);

}  // namespace softlane::detail::reference
