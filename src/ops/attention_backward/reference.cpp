#include "ops/attention_backward/reference.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "core/element.h"
#include "core/interruption.h"
#include "ops/attention/reference.h"

namespace softlane::detail::reference {
namespace {

using Row = std::vector<double>;

Row read_row(const Tensor& tensor, int64_t offset) {
  Row row(tensor.shape[3]);
  for (int64_t i = 0; i < tensor.shape[3]; ++i) {
    row[i] = load_element(tensor, offset + i * tensor.strides[3]);
  }
  return row;
}

void write_row(const Tensor& tensor, int64_t offset, const Row& row) {
  for (int64_t i = 0; i < tensor.shape[3]; ++i) {
    store_element(tensor, offset + i * tensor.strides[3], row[i]);
  }
}

void add_multiple(Row& sum, double factor, const Row& row) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * row[i];
}

struct Key {
  Row k, v, grad_k, grad_v;
};

Row weights_of(const AttentionProblem& forward, const Query& query,
               const std::vector<ScoredKey>& seen) {
  const Tensor& sinks = forward.sinks;
  const double sink = present(sinks)
                          ? load_element(sinks, offset_of(sinks, query.sequence.index, query.head))
                          : -std::numeric_limits<double>::infinity();
  double top = std::max(sink, std::numeric_limits<double>::lowest());
  for (const ScoredKey& key : seen) top = std::max(top, key.score);
  Row weights;
  for (const ScoredKey& key : seen) weights.push_back(std::exp(key.score - top));
  const double total = std::accumulate(weights.begin(), weights.end(), std::exp(sink - top));
  for (double& weight : weights) weight = total == 0 ? 0 : weight / total;
  return weights;
}

// Writes the query's gradient, and adds its part to those of the keys that it sees.
void differentiate_query(const AttentionBackwardProblem& problem, const Query& query,
                         std::vector<Key>& keys) {
  const AttentionProblem& forward = problem.forward;
  const Row q = read_row(forward.q, row_offset(forward.q, query));
  const Row grad_out = read_row(problem.grad_out, row_offset(problem.grad_out, query));
  const std::vector<ScoredKey> seen = visible_scores(forward, query);
  const Row weights = weights_of(forward, query, seen);
  const auto grad_weight = [&](const ScoredKey& key) {
    return std::inner_product(grad_out.begin(), grad_out.end(), keys[key.key].v.begin(), 0.0);
  };
  double mean = 0;
  for (size_t i = 0; i < seen.size(); ++i) mean += weights[i] * grad_weight(seen[i]);

  Row grad_q(forward.dim);
  for (size_t i = 0; i < seen.size(); ++i) {
    const ScoredKey& key = seen[i];
    const double weight = weights[i];
    const double tanh = forward.softcap > 0 ? key.capped / forward.softcap : 0;
    const double grad_dot = weight * (grad_weight(key) - mean) * (1 - tanh * tanh) * forward.scale;
    add_multiple(grad_q, grad_dot, keys[key.key].k);
    add_multiple(keys[key.key].grad_k, grad_dot, q);
    add_multiple(keys[key.key].grad_v, weight, grad_out);
  }
  write_row(problem.grad_q, row_offset(problem.grad_q, query), grad_q);
}

void differentiate_head(const AttentionBackwardProblem& problem, const KeyOwner& owner,
                        int64_t kv_head, const softlane_context& context) {
  const AttentionProblem& forward = problem.forward;
  const auto offset = [&](const Tensor& tensor, int64_t key) {
    return offset_of(tensor, owner.first_sequence, kv_head, owner.first_key + key);
  };
  std::vector<Key> keys(owner.keys);
  for (int64_t key = 0; key < owner.keys; ++key) {
    keys[key] = {read_row(forward.k, offset(forward.k, key)),
                 read_row(forward.v, offset(forward.v, key)), Row(forward.dim),
                 Row(forward.value_dim)};
  }
  for (int64_t index = owner.first_sequence; index < owner.end_sequence; ++index) {
    const Sequence sequence = forward.sequence(index);
    for (int64_t head = kv_head * forward.group(); head < (kv_head + 1) * forward.group(); ++head) {
      for (int64_t i = 0; i < sequence.queries; ++i) {
        throw_if_interrupted(context);
        differentiate_query(problem, {sequence, head, i, &context}, keys);
      }
    }
  }
  for (int64_t key = 0; key < owner.keys; ++key) {
    write_row(problem.grad_k, offset(problem.grad_k, key), keys[key].grad_k);
    write_row(problem.grad_v, offset(problem.grad_v, key), keys[key].grad_v);
  }
}

}  // namespace

void attention_backward(const AttentionBackwardProblem& problem, const softlane_context& context) {
  for (int64_t index = 0; index < problem.owners(); ++index) {
    for (int64_t kv_head = 0; kv_head < problem.forward.kv_heads; ++kv_head) {
      differentiate_head(problem, problem.owner(index), kv_head, context);
    }
  }
}

}  // namespace softlane::detail::reference
