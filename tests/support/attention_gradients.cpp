#include "support/attention_gradients.h"

#include <cmath>
#include <numeric>

#include "support/attention_model.h"

namespace softlane::test {
namespace {

struct Bounds {
  std::vector<double> q, k, v;
};

std::vector<double> magnitudes(const Array& array) {
  std::vector<double> values = array.values();
  for (double& value : values) value = std::abs(value);
  return values;
}

Bounds bounds_of(const BackwardCase& backward) {
  const AttentionCase& c = backward.c;
  const auto [batch, heads, kv_heads, n, m, dim, value_dim] = c.sizes();
  const AttentionModel model(c);
  const std::vector<double> weights = model.exact.weights.values();
  const std::vector<double> lse = model.exact.lse.values();
  const std::vector<double> q = magnitudes(c.q);
  const std::vector<double> k = magnitudes(c.k);
  const std::vector<double> grad_out = magnitudes(backward.grad_out);
  const int64_t longest_sum = std::max(m, (c.k.size(0) == 1 ? batch : 1) * heads / kv_heads * n);
  const double scale = std::abs(scale_of(c));
  const double cap = c.options.softcap;

  Bounds bounds{std::vector<double>(c.q.size()), std::vector<double>(c.k.size()),
                std::vector<double>(c.v.size())};
  for (int64_t row = 0; row < batch * heads * n; ++row) {
    const double size = model.score_size[row];
    const double relative =
        kEpsilon * (160 + 20 * size + 2 * std::abs(lse[row]) + static_cast<double>(value_dim) +
                    static_cast<double>(longest_sum) / 48 + (cap > 0 ? 16 + 4 * size / cap : 0));
    const auto own = grad_out.begin() + row * value_dim;
    const double grad_size = std::reduce(own, own + value_dim);
    const double largest = model.largest_value[row];
    const double pull = grad_size * (relative * largest + rounding_error(c.out_type, largest));
    const int64_t first_key = kv_head_of_row(c, row) * m;
    for (int64_t j = 0; j < m; ++j) {
      if (model.bias[row * m + j] == -kInf) continue;
      const int64_t key = first_key + j;
      const double weight = weights[row * m + j] + 0x1p-100;
      for (int64_t x = 0; x < dim; ++x) {
        bounds.q[row * dim + x] += scale * weight * pull * k[key * dim + x];
        bounds.k[key * dim + x] += scale * weight * pull * q[row * dim + x];
      }
      for (int64_t x = 0; x < value_dim; ++x)
        bounds.v[key * value_dim + x] += weight * relative * own[x];
    }
  }
  return bounds;
}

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
  const Bounds bounds = bounds_of(backward);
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
