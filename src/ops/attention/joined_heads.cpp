#include "ops/attention/joined_heads.h"

#include <algorithm>

#include "platform/topology.h"

namespace softlane::detail {
namespace {

bool is_token_major(const Tensor& store) { return store.strides[1] == store.shape[3]; }

bool can_join(const AttentionProblem& problem) {
  const auto has_runs = [](const Tensor& store) {
    return is_token_major(store) || store.strides[2] == store.shape[3];
  };
  const auto is_shared = [](const Tensor& mask) { return !present(mask) || mask.strides[1] == 0; };
  return has_runs(problem.k) && has_runs(problem.v) && !present(problem.k_scale) &&
         !present(problem.v_scale) && is_shared(problem.mask) && is_shared(problem.block_mask);
}

// Whether a strip of all heads lies together, and can be read in place.
bool suits_strips(const AttentionProblem& problem) {
  const auto suits = [&](const Tensor& store) {
    const bool page_is_strip =
        problem.is_paged() && store.strides[1] == kStripKeys * store.shape[3];
    return store.strides[3] == 1 && (is_token_major(store) || page_is_strip);
  };
  return suits(problem.k) && suits(problem.v) && problem.value_dim % kWidestLanes == 0;
}

// For how many KV heads this many keys and values fit in L2.
int64_t heads_in_cache(const AttentionProblem& problem, int64_t keys) {
  const int64_t key_bytes = problem.dim * element_size(problem.k.dtype) +
                            problem.value_dim * element_size(problem.v.dtype);
  return l2_cache_bytes() / std::max<int64_t>(keys * key_bytes, 1);
}

// The block in use, the one before it and the one being fetched must leave part of L2 free.
constexpr int64_t kBlocksInCache = 5;

int64_t heads_by_block(const AttentionProblem& problem) {
  return heads_in_cache(problem, kBlocksInCache * std::min<int64_t>(problem.keys, kBlockKeys));
}

int64_t heads_by_layout(const AttentionProblem& problem) {
  // A strip is of K or of V alone.
  if (suits_strips(problem)) return heads_in_cache(problem, kBlocksInCache * kStripKeys / 2);
  if (problem.is_paged() || is_token_major(problem.k)) return heads_by_block(problem);
  // Long heads come from memory faster one at a time, each as an unbroken stream.
  return std::min(heads_by_block(problem), heads_in_cache(problem, problem.keys));
}

}  // namespace

JoinedHeads join_heads(const AttentionProblem& problem, int lanes, int workers,
                       int64_t tasks_to_balance) {
  // Of a packed batch, the decode steps are joined.
  const int64_t queries = present(problem.query_starts) ? 1 : problem.queries;
  const int64_t rows = queries * problem.group();
  if (rows == 0 || !are_few_rows(rows, lanes) || !can_join(problem)) return {};

  const bool equal = problem.has_equal_lengths();
  const int64_t segments =
      equal && !present(problem.weights) ? ceil_div(problem.keys, kSegmentKeys) : 1;
  const int64_t most = std::min({problem.kv_heads, kMaxPanelRows / rows, heads_by_layout(problem)});
  for (int64_t joined = most; joined > 1; --joined) {
    if (problem.kv_heads % joined != 0) continue;
    const int64_t sets = problem.kv_heads / joined;
    const int64_t tasks = problem.batch * sets;
    if ((equal ? tasks : sets) % workers == 0 || tasks * segments >= tasks_to_balance) {
      return {static_cast<int>(joined), queries, joined > heads_by_block(problem)};
    }
  }
  return {};
}

}  // namespace softlane::detail
