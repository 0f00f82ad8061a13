#include "baseline/baseline.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "baseline/loops.h"

namespace softlane::baseline {
namespace {

constexpr int64_t kFewQueries = 4;  // below this, transposing k costs more than it gains

// BASELINE_ISAS lists the ISAs that are compiled in.
template <softlane_isa... compiled>
Loops loops_among(softlane_isa isa) {
  Loops loops{};
  if (!((isa == compiled && (loops = compiled_loops<compiled>(), true)) || ...)) {
    throw std::invalid_argument("isa: the baseline is not compiled for it");
  }
  return loops;
}

}  // namespace

void softmax(softlane_isa isa, const float* x, float* y, int64_t rows, int64_t cols) {
  const Loops loops = loops_among<BASELINE_ISAS>(isa);
  for (int64_t i = 0; i < rows; ++i) loops.softmax_row(x + i * cols, y + i * cols, cols, 1);
}

void attention(softlane_isa isa, const measure::AttentionWorkload& shape, const float* q,
               const float* k, const float* v, float* out) {
  const Loops loops = loops_among<BASELINE_ISAS>(isa);
  const auto& [name, group, batch, q_heads, kv_heads, n, m, d, causal, d_v, sinks] = shape;
  const float scale = 1 / std::sqrt(static_cast<float>(d));
  std::vector<float> scores(n * m);
  std::vector<float> transposed(n < kFewQueries ? 0 : d * m);
  for (int64_t head = 0; head < batch * q_heads; ++head, q += n * d, out += n * d) {
    const int64_t kv_start = head / (q_heads / kv_heads) * m * d;
    if (n < kFewQueries) {
      for (int64_t i = 0; i < n; ++i) {
        loops.dot_rows(k + kv_start, q + i * d, scores.data() + i * m, m, d);
      }
    } else {
      for (int64_t j = 0; j < m; ++j) {
        for (int64_t c = 0; c < d; ++c) transposed[c * m + j] = k[kv_start + j * d + c];
      }
      loops.multiply(q, transposed.data(), scores.data(), n, d, m);
    }
    for (int64_t i = 0; i < n; ++i) {
      float* row = scores.data() + i * m;
      const int64_t visible = causal ? std::max<int64_t>(0, i + m - n + 1) : m;
      if (visible > 0) loops.softmax_row(row, row, visible, scale);
      std::fill(row + visible, row + m, 0.0F);
    }
    loops.multiply(scores.data(), v + kv_start, out, n, m, d);
  }
}

}  // namespace softlane::baseline
