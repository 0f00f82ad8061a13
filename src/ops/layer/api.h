// What a multi-head layer holds: shared by its creation and its forward call.
#pragma once

#include "ops/matmul/api.h"
#include "platform/buffer.h"
#include "softlane/layer.h"

namespace softlane::detail {

// The layer's own copy of one weight matrix and its bias. Without weights, it is absent.
class Projection {
 public:
  Projection(const Tensor& weights, const Tensor& bias, const Execution& execution);

  [[nodiscard]] const Tensor& weights() const { return weights_.tensor(); }
  [[nodiscard]] const Tensor& bias() const { return bias_; }
  [[nodiscard]] int64_t columns() const { return weights().shape[1]; }

  // out = x weights + bias.
  [[nodiscard]] MatmulProblem applied(const Tensor& x, const Tensor& out) const {
    return {x, weights(), bias_, out, true};
  }

 private:
  PackedMatrix weights_;
  Buffer bias_memory_;
  Tensor bias_{};
};

struct HeadSizes {
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t value_dim;
};

}  // namespace softlane::detail

struct softlane_mha {
  softlane::detail::HeadSizes sizes;
  softlane::detail::Projection q, k, v, o;
};
