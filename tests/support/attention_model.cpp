#include "support/attention_model.h"

namespace softlane::test {

testing::AssertionResult AttentionModel::accepts(const AttentionResult& result,
                                                 double epsilon) const {
  auto close = within(result.out, exact.out, [&](int64_t i) {
    return out_bound(i / exact.out.size(3), epsilon) +
           rounding_error(result.out.dtype(), exact.out[i]);
  });
  if (!close) return close << " in out";
  if (result.lse.present()) {
    close = within(result.lse, exact.lse,
                   [&](int64_t row) { return lse_bound(row, exact.lse[row], epsilon); });
    if (!close) return close << " in lse";
  }
  if (!result.weights.present()) return close;
  close = within(result.weights, exact.weights, [&](int64_t i) {
    if (bias[i] == -kInf) return 0.0;
    return weight_bound(i, epsilon) + rounding_error(result.weights.dtype(), exact.weights[i]);
  });
  return close ? close : close << " in weights";
}

testing::AssertionResult meets_contract(const AttentionCase& c, Context context) {
  testing::AssertionResult met = AttentionModel(c).accepts(attend(c, context));
  return met ? met : met << " of " << describe(c);
}

}  // namespace softlane::test
