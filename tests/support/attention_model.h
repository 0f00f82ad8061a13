// What the header says attention is, written out for plain cases with no code of the library's,
// together with the sizes that the error bounds depend on.
#pragma once

#include "support/attention_case.h"

namespace softlane::test {

// What the options add to each score, in the shape of the weights; -inf where a key is hidden.
std::vector<double> bias_of(const AttentionCase& c);

// Keys or values times their scale, if they have one.
std::vector<double> dequantized(const Array& tokens, const Array& scale);

double scale_of(const AttentionCase& c);

// The index of the [kv batch, kv head] that serves row `row` of [batch, heads, n].
int64_t kv_head_of_row(const AttentionCase& c, int64_t row);

struct AttentionModel {
  explicit AttentionModel(const AttentionCase& c);

  // Within the contract's bound, and the bounds for lse and weights that follow from it.
  [[nodiscard]] testing::AssertionResult accepts(const AttentionResult& result,
                                                 double epsilon = kEpsilon) const;

  AttentionResult exact;  // F64
  std::vector<double> bias;
  // For each row, over its visible keys.
  std::vector<double> score_size;  // the contract's S
  std::vector<double> largest_value;
};

// The most that storing `value` as `dtype` may add to an f32 result's error.
double rounding_error(softlane_dtype dtype, double value);

// Runs a plain case, and checks all its outputs against the model.
testing::AssertionResult meets_contract(const AttentionCase& c, Context context);

}  // namespace softlane::test
