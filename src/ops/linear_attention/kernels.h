// Linear attention's kernel, and what it remembers between tokens.
//
// Tokens fall into chunks at absolute positions. A query reads the closed chunks from running sums,
// and its own chunk key by key. The state keeps the open chunk as it is, so where one call ends and
// the next begins changes no bit.
#pragma once

#include <cstdint>

#include "core/arena.h"
#include "core/tensor.h"

namespace softlane::detail {

inline constexpr int64_t kChunkTokens = 16;

// Rows are padded to the widest vector, so that the state is the same for every ISA.
constexpr int64_t padded_width(int64_t dim) { return round_up(dim, 16); }

// One KV head's memory of earlier tokens. It starts as zeros.
struct LinearHeadState {
  float* sums;     // [dim, value width]: the sum of f(k) v^T over the closed chunks
  float* key_sum;  // [width]: the sum of f(k), likewise. `keys` follows it directly
  float* keys;     // [kChunkTokens, width]: f(k) of the open chunk
  float* values;   // [kChunkTokens, value width]

  static constexpr int64_t floats(int64_t dim, int64_t value_dim) {
    return (dim + kChunkTokens) * padded_width(value_dim) + (1 + kChunkTokens) * padded_width(dim);
  }

  LinearHeadState(float* memory, int64_t dim, int64_t value_dim)
      : sums(memory),
        key_sum(sums + dim * padded_width(value_dim)),
        keys(key_sum + padded_width(dim)),
        values(keys + kChunkTokens * padded_width(dim)) {}
};

// Every tensor is [batch, heads or kv_heads, tokens, dim or value_dim].
struct LinearProblem {
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor out;
  Tensor decay;  // optional, [kv_heads]
  bool has_state;
  bool causal;
  bool elu;
  bool normalized;

  [[nodiscard]] int64_t batch() const { return q.shape[0]; }
  [[nodiscard]] int64_t kv_heads() const { return k.shape[1]; }
  [[nodiscard]] int64_t group() const { return q.shape[1] / k.shape[1]; }
  [[nodiscard]] int64_t queries() const { return q.shape[2]; }
  [[nodiscard]] int64_t keys() const { return k.shape[2]; }
  [[nodiscard]] int64_t dim() const { return q.shape[3]; }
  [[nodiscard]] int64_t value_dim() const { return v.shape[3]; }
};

// Some queries of all the query heads of one KV head. The state takes in every key that they see.
struct LinearTask {
  int64_t sequence;
  int64_t kv_head;
  int64_t first_query;
  int64_t end_query;
  int64_t earlier_tokens;  // how many the state has seen
  float decay;
};

// Any contents will do.
struct LinearScratch {
  float* queries;      // [kChunkTokens, width]
  float* query_lanes;  // [width, one vector]
  float* results;      // [kChunkTokens, value width]

  LinearScratch(Arena& arena, int64_t dim, int64_t value_dim)
      : queries(arena.take<float>(kChunkTokens * padded_width(dim))),
        query_lanes(arena.take<float>(kChunkTokens * padded_width(dim))),
        results(arena.take<float>(kChunkTokens * padded_width(value_dim))) {}
};

struct LinearKernels {
  void (*attend)(const LinearProblem&, const LinearTask&, const LinearHeadState&,
                 const LinearScratch&);
};

}  // namespace softlane::detail
