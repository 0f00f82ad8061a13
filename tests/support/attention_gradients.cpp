#include "support/attention_gradients.h"

#include <cmath>

#include "support/attention_model.h"

namespace softlane::test {
namespace {

testing::AssertionResult within_and_rounded(const Array& actual, const Array& exact,
                                            const std::vector<double>& bounds) {
  const std::vector<double> values = exact.values();
  return within(actual, exact, [&](int64_t i) {
    if (bounds[i] == 0) return 0.0;
    return bounds[i] + rounding_error(actual.dtype(), std::abs(values[i]) + bounds[i]);
  });
}

}  // namespace

BackwardCase::BackwardCase(AttentionCase forward_case, Context context, uint64_t seed)
    : c(std::move(forward_case)) {
  c.with_lse = true;
  result = attend(c, context);
  grad_out = Array::normal(result.out.shape(), seed, c.out_type);
}

Gradients BackwardCase::blank_gradients() const {
  const auto like = [&](const Array& array) {
    return Array(array.shape(), c.out_type == SOFTLANE_F64 ? SOFTLANE_F64 : array.dtype());
  };
  return {like(c.q), like(c.k), like(c.v)};
}

void BackwardCase::run_into(const Gradients& gradients, Context context) const {
  const softlane_attention_args forward = c.args(result);
  const softlane_attention_backward_args args{.forward = &forward,
                                              .grad_out = grad_out,
                                              .grad_q = gradients.q,
                                              .grad_k = gradients.k,
                                              .grad_v = gradients.v};
  attention_backward(
      args, TightContext(context, attention_backward_workspace_size(args, context)).context);
}

Gradients BackwardCase::run(Context context) const {
  Gradients gradients = blank_gradients();
  run_into(gradients, context);
  return gradients;
}

testing::AssertionResult gradients_meet_bound(const BackwardCase& backward, Context context) {
  const AttentionCase& c = backward.c;
  const Gradients exact{Array(c.q.shape(), SOFTLANE_F64), Array(c.k.shape(), SOFTLANE_F64),
                        Array(c.v.shape(), SOFTLANE_F64)};
  backward.run_into(exact, {.isa = SOFTLANE_ISA_REFERENCE});
  const Gradients actual = backward.run(context);
  const auto bounds = gradient_bounds(c, backward.grad_out, /*underflow=*/0x1p-100);
  auto close = within_and_rounded(actual.q, exact.q, bounds.q);
  if (!close) return close << " in grad_q of " << describe(c);
  close = within_and_rounded(actual.k, exact.k, bounds.k);
  if (!close) return close << " in grad_k of " << describe(c);
  close = within_and_rounded(actual.v, exact.v, bounds.v);
  return close ? close : close << " in grad_v of " << describe(c);
}

testing::AssertionResult same_bits(const Gradients& actual, const Gradients& expected) {
  if (auto same = same_bits(actual.q, expected.q); !same) return same << " in grad_q";
  if (auto same = same_bits(actual.k, expected.k); !same) return same << " in grad_k";
  if (auto same = same_bits(actual.v, expected.v); !same) return same << " in grad_v";
  return testing::AssertionSuccess();
}

}  // namespace softlane::test
