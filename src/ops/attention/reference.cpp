#include "ops/attention/reference.h"

#include <cmath>
#include <limits>

#include "core/element.h"

namespace softlane::detail::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Reads a key's row of k or v, times its scale if it has one.
void read_stored(const AttentionProblem& problem, const Tensor& store, const Tensor& scales,
                 const Query& query, int64_t key, std::vector<double>& row) {
  const auto at_key = [&](Tensor tensor) {
    tensor.data = problem.locate(tensor, query.sequence, query.head / problem.group(), key).data;
    return tensor;
  };
  const Tensor elements = at_key(store);
  const double scale = present(scales) ? load_element(at_key(scales), 0) : 1;
  for (int64_t i = 0; i < store.shape[3]; ++i) {
    row[i] = scale * load_element(elements, i * store.strides[3]);
  }
}

bool in_pattern(const AttentionProblem& problem, const Query& query, int64_t key) {
  const int64_t position = query.sequence.first_position + query.index;
  if (problem.causal && key > position) return false;
  if (key < problem.global_tokens) return true;
  if (key < position - problem.window_left || key > position + problem.window_right) return false;
  const Tensor& blocks = problem.block_mask;
  return !present(blocks) ||
         load_element(
             blocks, offset_of(blocks, query.sequence.index, query.head,
                               query.index / problem.block_queries, key / problem.block_keys)) != 0;
}

// What the mask adds to a score; -inf hides the key.
double mask_bias(const AttentionProblem& problem, const Query& query, int64_t key) {
  const Tensor& mask = problem.mask;
  if (!present(mask)) return 0;
  const double value = load_element(mask, row_offset(mask, query) + key * mask.strides[3]);
  if (mask.dtype != SOFTLANE_BOOL) return value;
  return (value != 0) != problem.mask_true_hides ? 0 : -kInfinity;
}

double of_head(const Tensor& values, const Query& query, double otherwise) {
  if (!present(values)) return otherwise;
  return load_element(values, offset_of(values, query.sequence.index, query.head));
}

void write_row(const Tensor& tensor, const Query& query, const std::vector<double>& row) {
  for (int64_t i = 0; i < std::ssize(row); ++i) {
    store_element(tensor, row_offset(tensor, query) + i * tensor.strides[3], row[i]);
  }
}

void attend_query(const AttentionProblem& problem, const Query& query) {
  const std::vector<ScoredKey> seen = visible_scores(problem, query);
  const double sink = of_head(problem.sinks, query, -kInfinity);
  double top = std::max(sink, std::numeric_limits<double>::lowest());
  for (const ScoredKey& key : seen) top = std::max(top, key.score);
  double total = std::exp(sink - top);
  for (const ScoredKey& key : seen) total += std::exp(key.score - top);

  std::vector<double> out(problem.value_dim);
  std::vector<double> value(problem.value_dim);
  std::vector<double> weights(present(problem.weights) ? problem.keys : 0);
  for (const ScoredKey& key : seen) {
    const double weight = total == 0 ? 0 : std::exp(key.score - top) / total;
    read_stored(problem, problem.v, problem.v_scale, query, key.key, value);
    for (int64_t i = 0; i < problem.value_dim; ++i) out[i] += weight * value[i];
    if (present(problem.weights)) weights[key.key] = weight;
  }
  write_row(problem.out, query, out);
  write_row(problem.weights, query, weights);
  if (present(problem.lse)) write_row(problem.lse, query, {top + std::log(total)});
}

}  // namespace

int64_t row_offset(const Tensor& tensor, const Query& query) {
  return offset_of(tensor, query.sequence.index, query.head,
                   query.sequence.first_query + query.index);
}

std::vector<ScoredKey> visible_scores(const AttentionProblem& problem, const Query& query) {
  std::vector<double> q(problem.dim);
  std::vector<double> k(problem.dim);
  for (int64_t i = 0; i < problem.dim; ++i) {
    q[i] = load_element(problem.q, row_offset(problem.q, query) + i * problem.q.strides[3]);
  }
  const double slope = of_head(problem.alibi, query, 0);
  std::vector<ScoredKey> seen;
  for (int64_t key = 0; key < query.sequence.keys; ++key) {
    const double bias = mask_bias(problem, query, key);
    if (bias == -kInfinity || !in_pattern(problem, query, key)) continue;
    read_stored(problem, problem.k, problem.k_scale, query, key, k);
    double score = 0;
    for (int64_t i = 0; i < problem.dim; ++i) score += problem.scale * q[i] * k[i];
    if (problem.softcap > 0) score = problem.softcap * std::tanh(score / problem.softcap);
    const auto distance = static_cast<double>(query.sequence.first_position + query.index - key);
    seen.push_back({key, score, score - slope * std::abs(distance) + bias});
  }
  return seen;
}

void attention(const AttentionProblem& problem) {
  for (int64_t index = 0; index < problem.batch; ++index) {
    const Sequence sequence = problem.sequence(index);
    for (int64_t head = 0; head < problem.heads; ++head) {
      for (int64_t i = 0; i < sequence.queries; ++i) attend_query(problem, {sequence, head, i});
    }
  }
}

}  // namespace softlane::detail::reference
