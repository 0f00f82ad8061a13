// Attention straight from its definition: scalar, f64, one query at a time.
#pragma once

#include <vector>

#include "ops/attention/problem.h"

namespace softlane::detail::reference {

struct Query {
  Sequence sequence;
  int64_t head;
  int64_t index;  // within its sequence
};

struct ScoredKey {
  int64_t key;
  double capped;  // the score before ALiBi and the mask are added
  double score;
};

// The query's row of q, out, lse, weights or mask.
int64_t row_offset(const Tensor& tensor, const Query& query);

// The keys that the query sees, in order.
std::vector<ScoredKey> visible_scores(const AttentionProblem& problem, const Query& query);

void attention(const AttentionProblem& problem);

}  // namespace softlane::detail::reference
