#include "support/attention_model.h"

#include <algorithm>
#include <cmath>

namespace softlane::test {
namespace {

std::vector<double> values_or_none(const Array& array, const Shape& shape) {
  return array.present() ? array.broadcast(shape).values() : std::vector<double>();
}

bool in_window(const softlane_attention_args& options, int64_t position, int64_t key) {
  const bool has_left = options.has_window_left != 0 || options.window_left != 0;
  const bool has_right = options.has_window_right != 0 || options.window_right != 0;
  return (!has_left || position - key <= options.window_left) &&
         (!has_right || key - position <= options.window_right);
}

double mask_bias(const AttentionCase& c, double element) {
  if (c.mask.dtype() != SOFTLANE_BOOL) return element;
  return (element != 0) != (c.options.mask_true_hides != 0) ? 0 : -kInf;
}

// Turns a row's scores into its weights, and returns its log-sum-exp.
double normalize(std::span<double> scores, std::span<const double> bias, double sink) {
  double top = sink;
  for (const double score : scores) top = std::isnan(score) ? score : std::max(top, score);
  if (top == -kInf) {
    std::ranges::fill(scores, 0);
    return -kInf;
  }
  double sum = std::exp(sink - top);
  for (double& score : scores) sum += score = std::exp(score - top);
  for (size_t j = 0; j < scores.size(); ++j) scores[j] = bias[j] == -kInf ? 0 : scores[j] / sum;
  return top + std::log(sum);
}

}  // namespace

std::vector<double> bias_of(const AttentionCase& c) {
  const AttentionSizes sizes = c.sizes();
  const softlane_attention_args& options = c.options;
  const Shape blocks = c.block_shape();
  const int64_t block_queries = options.block_queries != 0 ? options.block_queries : 64;
  const int64_t block_keys = options.block_keys != 0 ? options.block_keys : 64;
  const std::vector<double> mask = values_or_none(c.mask, c.score_shape());
  const std::vector<double> block_mask = values_or_none(c.block_mask, blocks);
  const std::vector<double> slopes = values_or_none(c.alibi, {sizes.batch, sizes.heads});
  std::vector<double> bias(sizes.batch * sizes.heads * sizes.n * sizes.m, -kInf);
  for (int64_t row = 0; row < sizes.batch * sizes.heads * sizes.n; ++row) {
    const int64_t head = row / sizes.n;
    const int64_t i = row % sizes.n;
    const int64_t position = c.first_position(head / sizes.heads) + i;
    const int64_t block_row = (head * blocks[2] + i / block_queries) * blocks[3];
    int64_t end = c.key_length(head / sizes.heads);
    if (options.causal != SOFTLANE_NOT_CAUSAL) end = std::min(end, position + 1);
    for (int64_t j = 0; j < end; ++j) {
      const bool near = in_window(options, position, j) &&
                        (block_mask.empty() || block_mask[block_row + j / block_keys] != 0);
      if (!near && j >= options.global_tokens) continue;
      double& added = bias[row * sizes.m + j];
      added = mask.empty() ? 0 : mask_bias(c, mask[row * sizes.m + j]);
      if (!slopes.empty()) added -= slopes[head] * static_cast<double>(std::abs(position - j));
    }
  }
  return bias;
}

std::vector<double> dequantized(const Array& tokens, const Array& scale) {
  std::vector<double> values = tokens.values();
  if (!scale.present()) return values;
  const auto scales = scale.broadcast({tokens.size(0), tokens.size(1), tokens.size(2)}).values();
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / tokens.size(3)];
  return values;
}

double scale_of(const AttentionCase& c) {
  if (c.options.has_scale != 0 || c.options.scale != 0) return c.options.scale;
  return 1 / std::sqrt(static_cast<double>(std::max<int64_t>(c.q.size(3), 1)));
}

int64_t kv_head_of_row(const AttentionCase& c, int64_t row) {
  const AttentionSizes sizes = c.sizes();
  const int64_t sequence = c.k.size(0) == 1 ? 0 : row / sizes.n / sizes.heads;
  return sequence * sizes.kv_heads + row / sizes.n % sizes.heads / (sizes.heads / sizes.kv_heads);
}

AttentionModel::AttentionModel(const AttentionCase& c) : bias(bias_of(c)) {
  const auto [batch, heads, kv_heads, n, m, dim, value_dim] = c.sizes();
  const int64_t rows = batch * heads * n;
  const std::vector<double> q = c.q.values();
  const std::vector<double> k = dequantized(c.k, c.k_scale);
  const std::vector<double> v = dequantized(c.v, c.v_scale);
  const std::vector<double> sinks = values_or_none(c.sinks, {batch, heads});
  const double scale = scale_of(c);
  const double cap = c.options.softcap;
  std::vector<double> out(rows * value_dim);
  std::vector<double> lse(rows);
  std::vector<double> weights(rows * m, -kInf);
  score_size.resize(rows);
  largest_value.resize(rows);

  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first_key = kv_head_of_row(c, row) * m;
    const auto added = std::span(bias).subspan(row * m, m);
    const auto scores = std::span(weights).subspan(row * m, m);
    for (int64_t j = 0; j < m; ++j) {
      if (added[j] == -kInf) continue;
      double dot = 0;
      double size = 0;
      for (int64_t x = 0; x < dim; ++x) {
        const double product = q[row * dim + x] * k[(first_key + j) * dim + x];
        dot += product;
        size += std::abs(product);
      }
      scores[j] = (cap > 0 ? cap * std::tanh(scale * dot / cap) : scale * dot) + added[j];
      score_size[row] = std::max(score_size[row], std::abs(scale) * size + std::abs(added[j]));
    }
    lse[row] = normalize(scores, added, sinks.empty() ? -kInf : sinks[row / n]);
    double largest = 0;
    for (int64_t j = 0; j < m; ++j) {
      if (added[j] == -kInf) continue;
      for (int64_t x = 0; x < value_dim; ++x) {
        const double value = v[(first_key + j) * value_dim + x];
        out[row * value_dim + x] += scores[j] * value;
        largest = std::max(largest, std::abs(value));
      }
    }
    largest_value[row] = largest;
  }
  exact = {Array::of({batch, heads, n, value_dim}, out, SOFTLANE_F64),
           Array::of({batch, heads, n}, lse, SOFTLANE_F64),
           Array::of({batch, heads, n, m}, weights, SOFTLANE_F64)};
}

double rounding_error(softlane_dtype dtype, double value) {
  if (dtype == SOFTLANE_F16) return std::max(std::abs(value) * 0x1p-11, 0x1p-25);
  return dtype == SOFTLANE_BF16 ? std::abs(value) * 0x1p-8 : 0;
}

// The contract's factor e = epsilon (16 + 4 S) is the relative error of a sum of exponentials. Its
// logarithm, lse, is then off by e plus its own rounding. A weight is exp(score - lse), so it is
// off by a factor of e for the score and of lse's error, and may be flushed to zero.
testing::AssertionResult AttentionModel::accepts(const AttentionResult& result,
                                                 double epsilon) const {
  const auto relative = [&](int64_t row) { return epsilon * (16 + 4 * score_size[row]); };
  const std::vector<double> lse = exact.lse.values();
  const auto lse_error = [&](int64_t row) { return relative(row) + epsilon * std::abs(lse[row]); };

  const std::vector<double> out = exact.out.values();
  auto close = within(result.out, exact.out, [&](int64_t i) {
    const int64_t row = i / exact.out.size(3);
    return relative(row) * largest_value[row] + rounding_error(result.out.dtype(), out[i]);
  });
  if (!close) return close << " in out";
  if (result.lse.present()) {
    if (close = within(result.lse, exact.lse, lse_error); !close) return close << " in lse";
  }
  if (!result.weights.present()) return close;
  const std::vector<double> weights = exact.weights.values();
  close = within(result.weights, exact.weights, [&](int64_t i) {
    const int64_t row = i / exact.weights.size(3);
    if (bias[i] == -kInf) return 0.0;
    return weights[i] * (relative(row) + lse_error(row)) + 0x1p-125 +
           rounding_error(result.weights.dtype(), weights[i]);
  });
  return close ? close : close << " in weights";
}

testing::AssertionResult meets_contract(const AttentionCase& c, Context context) {
  testing::AssertionResult met = AttentionModel(c).accepts(attend(c, context));
  return met ? met : met << " of " << describe(c);
}

}  // namespace softlane::test
