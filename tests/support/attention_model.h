// Holds attention's results to the harness's exact ones.
#pragma once

#include "harness/exact_attention.h"
#include "support/attention_case.h"

namespace softlane::test {

using harness::rounding_error;

struct AttentionModel : harness::ExactAttention {
  using ExactAttention::ExactAttention;

  // Within the contract's bound, and the bounds for lse and weights that follow from it.
  [[nodiscard]] testing::AssertionResult accepts(const AttentionResult& result,
                                                 double epsilon = kEpsilon) const;
};

// Runs a plain case, and checks all its outputs against the model.
testing::AssertionResult meets_contract(const AttentionCase& c, Context context);

}  // namespace softlane::test
