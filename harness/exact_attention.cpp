#include "harness/exact_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace softlane::harness {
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

// Keys or values times their scale, if they have one.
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

std::vector<double> magnitudes(const Array& array) {
  std::vector<double> values = array.values();
  for (double& value : values) value = std::abs(value);
  return values;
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

int64_t kv_head_of_row(const AttentionCase& c, int64_t row) {
  const AttentionSizes sizes = c.sizes();
  const int64_t sequence = c.k.size(0) == 1 ? 0 : row / sizes.n / sizes.heads;
  return sequence * sizes.kv_heads + row / sizes.n % sizes.heads / (sizes.heads / sizes.kv_heads);
}

ExactAttention::ExactAttention(const AttentionCase& c) : bias(bias_of(c)) {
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

// The contract's factor e = epsilon (16 + 4 S) is the relative error of a sum of exponentials. Its
// logarithm, lse, is then off by e plus its own rounding. A weight is exp(score - lse), so it is
// off by a factor of e for the score and of lse's error, and may be flushed to zero.
double ExactAttention::factor(int64_t row, double epsilon) const {
  return epsilon * (16 + 4 * score_size[row]);
}

double ExactAttention::out_bound(int64_t row, double epsilon) const {
  return factor(row, epsilon) * largest_value[row];
}

double ExactAttention::lse_bound(int64_t row, double lse, double epsilon) const {
  return factor(row, epsilon) + epsilon * std::abs(lse);
}

double ExactAttention::weight_bound(int64_t i, double epsilon) const {
  if (bias[i] == -kInf) return 0;
  const int64_t row = i / exact.weights.size(3);
  const double relative = factor(row, epsilon) + lse_bound(row, exact.lse[row], epsilon);
  return exact.weights[i] * relative + 0x1p-125;
}

GradientBounds gradient_bounds(const AttentionCase& c, const Array& grad_out, double underflow) {
  const auto [batch, heads, kv_heads, n, m, dim, value_dim] = c.sizes();
  const ExactAttention model(c);
  const std::vector<double> weights = model.exact.weights.values();
  const std::vector<double> lse = model.exact.lse.values();
  const std::vector<double> q = magnitudes(c.q);
  const std::vector<double> k = magnitudes(c.k);
  const std::vector<double> grads = magnitudes(grad_out);
  const int64_t longest_sum = std::max(m, (c.k.size(0) == 1 ? batch : 1) * heads / kv_heads * n);
  const double scale = std::abs(scale_of(c));
  const double cap = c.options.softcap;

  GradientBounds bounds{std::vector<double>(c.q.size()), std::vector<double>(c.k.size()),
                        std::vector<double>(c.v.size())};
  for (int64_t row = 0; row < batch * heads * n; ++row) {
    const double size = model.score_size[row];
    const double relative =
        kEpsilon * (160 + 20 * size + 2 * std::abs(lse[row]) + static_cast<double>(value_dim) +
                    static_cast<double>(longest_sum) / 48 + (cap > 0 ? 16 + 4 * size / cap : 0));
    const auto own = grads.begin() + row * value_dim;
    const double grad_size = std::reduce(own, own + value_dim);
    const double largest = model.largest_value[row];
    const double pull = grad_size * (relative * largest + rounding_error(c.out_type, largest));
    const int64_t first_key = kv_head_of_row(c, row) * m;
    for (int64_t j = 0; j < m; ++j) {
      if (model.bias[row * m + j] == -kInf) continue;
      const int64_t key = first_key + j;
      const double weight = weights[row * m + j] + underflow;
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

}  // namespace softlane::harness
