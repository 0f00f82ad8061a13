#include "measure/scalar.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace softlane::measure {
namespace {

void attend_one_query(const float* q, const float* k, const float* v, float* out, float* weights,
                      int64_t keys, int64_t d) {
  const float scale = 1 / std::sqrt(static_cast<float>(d));
  for (int64_t j = 0; j < keys; ++j) {
    float dot = 0;
    for (int64_t c = 0; c < d; ++c) dot += q[c] * k[j * d + c];
    weights[j] = scale * dot;
  }
  scalar_softmax(weights, weights, 1, keys);
  std::fill_n(out, d, 0.0F);
  for (int64_t j = 0; j < keys; ++j) {
    const float weight = weights[j];
    for (int64_t c = 0; c < d; ++c) out[c] += weight * v[j * d + c];
  }
}

}  // namespace

void scalar_softmax(const float* x, float* y, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < rows; ++row, x += cols, y += cols) {
    float max = -INFINITY;
    for (int64_t j = 0; j < cols; ++j) max = std::max(max, x[j]);
    float sum = 0;
    for (int64_t j = 0; j < cols; ++j) {
      y[j] = std::exp(x[j] - max);
      sum += y[j];
    }
    const float inverse = 1 / sum;
    for (int64_t j = 0; j < cols; ++j) y[j] *= inverse;
  }
}

void scalar_attention(const AttentionWorkload& workload, const float* q, const float* k,
                      const float* v, float* out) {
  const auto& [name, group, batch, q_heads, kv_heads, n, m, d, causal, d_v, sinks] = workload;
  std::vector<float> weights(m);
  for (int64_t head = 0; head < batch * q_heads; ++head) {
    const int64_t kv_start = head / (q_heads / kv_heads) * m * d;
    for (int64_t i = 0; i < n; ++i) {
      const int64_t keys = causal ? std::max<int64_t>(0, i + m - n + 1) : m;
      const int64_t row = (head * n + i) * d;
      attend_one_query(q + row, k + kv_start, v + kv_start, out + row, weights.data(), keys, d);
    }
  }
}

}  // namespace softlane::measure
