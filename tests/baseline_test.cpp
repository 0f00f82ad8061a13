// Second opinions: the xsimd and scalar baselines share no code with the kernels or the reference,
// so a misreading that those two have in common shows here. It also keeps the baselines honest.
#include "baseline/baseline.h"

#include <random>

#include "measure/scalar.h"
#include "support/array.h"
#include "support/isa_test.h"

namespace softlane::test {
namespace {

SOFTLANE_ISA_SUITE(Baseline);

float* floats(const Array& array) { return static_cast<float*>(Tensor(array).data); }

TEST_P(Baseline, AgreesOnSoftmax) {
  for (const int64_t cols : {1, 2, 6, 8, 15, 16, 17, 63, 64, 197, 1000}) {
    SCOPED_TRACE(cols);
    const Array x = Array::normal({5, cols}, cols, SOFTLANE_F32, 4);
    const Array ours(x.shape());
    const Array simd(x.shape());
    const Array scalar(x.shape());
    softmax({.x = x, .out = ours}, context());
    baseline::softmax(GetParam(), floats(x), floats(simd), 5, cols);
    measure::scalar_softmax(floats(x), floats(scalar), 5, cols);
    // The contract's bound for values 40 below the maximum, once for each side.
    const std::vector<double> values = ours.values();
    const auto bound = [&](int64_t i) { return 2 * kEpsilon * (8 + 2 * 40) * values[i]; };
    EXPECT_TRUE(within(simd, ours, bound));
    EXPECT_TRUE(within(scalar, ours, bound));
  }
}

TEST_P(Baseline, AgreesOnAttention) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t kv_heads = up_to(2);
    const measure::AttentionWorkload shape{.batch = up_to(2),
                                           .q_heads = kv_heads * up_to(3),
                                           .kv_heads = kv_heads,
                                           .n = up_to(trial % 3 == 0 ? 4 : 50),
                                           .m = up_to(150),
                                           .d = up_to(72),
                                           .causal = trial % 2 == 0};
    const Array q = Array::normal({shape.batch, shape.q_heads, shape.n, shape.d}, random());
    const Array k = Array::normal({shape.batch, kv_heads, shape.m, shape.d}, random());
    const Array v = Array::normal(k.shape(), random());
    const Array ours(q.shape());
    const Array simd(q.shape());
    const Array scalar(q.shape());
    const softlane_causal causal = shape.causal ? SOFTLANE_CAUSAL : SOFTLANE_NOT_CAUSAL;
    attention({.q = q, .k = k, .v = v, .out = ours, .causal = causal}, context());
    baseline::attention(GetParam(), shape, floats(q), floats(k), floats(v), floats(simd));
    measure::scalar_attention(shape, floats(q), floats(k), floats(v), floats(scalar));
    EXPECT_TRUE(within(simd, ours, 64 * kEpsilon));
    EXPECT_TRUE(within(scalar, ours, 64 * kEpsilon));
  }
}

// Every share of the peak is divided by these counts.
TEST(Workloads, CountOnlyVisiblePairs) {
  using measure::AttentionWorkload;
  EXPECT_EQ((AttentionWorkload{.n = 3, .m = 5}).flops(), 4 * 15);
  EXPECT_EQ((AttentionWorkload{.n = 3, .m = 5, .causal = true}).flops(), 4 * (3 + 4 + 5));
  EXPECT_EQ((AttentionWorkload{.n = 5, .m = 3, .causal = true}).flops(), 4 * (1 + 2 + 3));
  EXPECT_EQ(measure::attention_workload("gpt2").flops(), 4.0 * 12 * 64 * (1024 * 1025) / 2);
  EXPECT_EQ(measure::attention_workload("decode32k").kv_bytes(), 256 << 20);
  EXPECT_EQ(measure::softmax_workload("large").bytes(), 64 << 20);
}

}  // namespace
}  // namespace softlane::test
