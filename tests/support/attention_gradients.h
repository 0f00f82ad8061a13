// Runs attention's backward pass on a case, and holds it to the bound in docs/gradients.md.
//
// With P the weights, O the output and dO its gradient, the pass computes
//   dS = P * (dO V^T - rowsum(dO * O)), times 1 - tanh^2 under a soft cap,
//   dQ = scale dS K,  dK = scale dS^T Q,  dV = P^T dO.
// D bounds both dO.v and dO.O, so |dS| <= 2 P D. In units of epsilon P D, the parts of r are:
//   2 (32 + 8 S + |lse|)  the weight: score and lse are each off by 16 + 4 S, and lse is rounded
//   16 + 4 S              the forward error in O
//   value_dim             the two dot products with dO, at half an epsilon a step
//   64 + L / 48           the sum: a query's keys in blocks of 64, a key's rows in chunks of 48
//   16                    the subtraction, the products and the scale
#pragma once

#include "support/attention_case.h"

namespace softlane::test {

struct Gradients {
  Array q, k, v;
};

// A forward call that has been made, and a gradient for its output.
struct BackwardCase {
  // `seed` makes a standard normal grad_out, of the output's type.
  BackwardCase(AttentionCase forward_case, Context context, uint64_t seed = 7);

  // Full of NaN. They have the types of q, k and v, or F64 if the output has.
  [[nodiscard]] Gradients blank_gradients() const;
  // Runs in a TightContext.
  void run_into(const Gradients& gradients, Context context) const;
  [[nodiscard]] Gradients run(Context context) const;

  AttentionCase c;
  AttentionResult result;
  Array grad_out;
};

// Runs a plain case, and checks its gradients against the reference's.
testing::AssertionResult gradients_meet_bound(const BackwardCase& backward, Context context);

testing::AssertionResult same_bits(const Gradients& actual, const Gradients& expected);

}  // namespace softlane::test
