#pragma once

#include "core/element.h"
#include "core/tensor.h"

namespace softlane::detail {

// A checked call. Every tensor is [batch, heads or kv_heads, tokens, dim or value_dim].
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
  [[nodiscard]] double decay_of(int64_t kv_head) const {
    return present(decay) ? load_element(decay, offset_of(decay, kv_head)) : 1;
  }
};

}  // namespace softlane::detail
