// Attention on inputs whose answer is known without any reference: textbook examples, and the
// meaning of each option on a case small enough to work out.
#include <cmath>

#include "support/attention_model.h"
#include "support/isa_test.h"

namespace softlane::test {
namespace {

SOFTLANE_ISA_SUITE(AttentionExamples);

Array matrix(int64_t columns, const std::vector<double>& values) {
  return Array::of({std::ssize(values) / columns, columns}, values);
}

AttentionCase textbook(const Array& q, const Array& k, const Array& v) {
  return {.q = q, .k = k, .v = v, .with_weights = true};
}

// Every score is 0, so each visible key of a row has the same weight.
AttentionCase level(int64_t n, int64_t m) {
  AttentionCase c = AttentionCase::normal({.n = n, .m = m});
  c.q.fill(0);
  c.with_weights = true;
  return c;
}

// A row of '#' and '.' for each query: the keys that have weight.
std::string picture(const AttentionCase& c, Context context) {
  const std::vector<double> weights = attend(c, context).weights.values();
  std::string text;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    if (i > 0 && i % c.k.size(2) == 0) text += ' ';
    text += weights[i] == 0 ? '.' : '#';
  }
  return text;
}

TEST_P(AttentionExamples, ThreeTokens) {
  const Array x = matrix(2, {1, 0, 0, 1, 1, 1});
  AttentionCase c = textbook(x, x, x);
  const AttentionResult result = attend(c, context());
  EXPECT_TRUE(within(result.weights,
                     matrix(3, {.4011, .1978, .4011, .1978, .4011, .4011, .2483, .2483, .5035}),
                     1e-4));
  EXPECT_TRUE(within(result.out, matrix(2, {.8022, .5989, .5989, .8022, .7517, .7517}), 1e-4));
  c.options.causal = SOFTLANE_CAUSAL;
  EXPECT_TRUE(
      within(attend(c, context()).out, matrix(2, {1, 0, .3302, .6698, .7517, .7517}), 1e-4));
}

TEST_P(AttentionExamples, LastTokenChanged) {
  const Array x = matrix(2, {1, 0, 0, 1, 5, -2});
  AttentionCase c = textbook(x, x, x);
  c.options.causal = SOFTLANE_CAUSAL;
  EXPECT_TRUE(within(attend(c, context()).out, matrix(2, {1, 0, .3302, .6698, 5, -2}), 1e-4));
  EXPECT_TRUE(within(attend(textbook(x.slice(0, 0, 1), x, x), context()).out,
                     matrix(2, {4.6488, -1.811}), 1e-4));
}

TEST_P(AttentionExamples, Unscaled) {
  const Array x = matrix(4, {1, 0, 1, 0, 0, 1, 0, 1, 1, 1, 0, 0});
  AttentionCase c = textbook(x, x, x);
  c.options.scale = 1;
  const AttentionResult result = attend(c, context());
  EXPECT_TRUE(within(result.weights,
                     matrix(3, {.665, .09, .245, .09, .665, .245, .212, .212, .576}), 1e-3));
  EXPECT_TRUE(within(
      result.out, matrix(4, {.91, .335, .665, .09, .335, .91, .09, .665, .788, .788, .212, .212}),
      1e-3));
}

TEST_P(AttentionExamples, Projected) {
  AttentionCase c = textbook(matrix(2, {2, 1, 1, 1, 0, 2}), matrix(2, {2, 0, 0, 2, 1, 0}),
                             matrix(2, {2, 0, 0, 2, 1, 1}));
  EXPECT_TRUE(within(attend(c, context()).weights,
                     matrix(3, {.673, .164, .164, .401, .401, .198, .053, .894, .053}), 1e-3));
  c.options.causal = SOFTLANE_CAUSAL;
  EXPECT_TRUE(within(attend(c, context()).weights,
                     matrix(3, {1, 0, 0, .5, .5, 0, .053, .894, .053}), 1e-3));
}

TEST_P(AttentionExamples, SixWords) {
  const Array x = matrix(
      3, {.43, .15, .89, .55, .87, .66, .57, .85, .64, .22, .58, .33, .77, .25, .1, .05, .8, .55});
  AttentionCase c = textbook(x.slice(0, 1, 2), x, x);
  c.options.scale = 1;
  const AttentionResult result = attend(c, context());
  EXPECT_TRUE(within(result.weights, matrix(6, {.1385, .2379, .2333, .124, .1082, .1581}), 1e-4));
  EXPECT_TRUE(within(result.out, matrix(3, {.4419, .6515, .5683}), 1e-4));
}

TEST_P(AttentionExamples, DefaultScaleKeepsWeightsFromSaturating) {
  const auto mean_peak = [&](int64_t dim, float scale) {
    AttentionCase c =
        AttentionCase::normal({.batch = 24, .n = 48, .m = 8, .dim = dim, .value_dim = 1});
    c.options.scale = scale;
    c.with_weights = true;
    const std::vector<double> weights = attend(c, context()).weights.values();
    double sum = 0;
    for (auto row = weights.begin(); row != weights.end(); row += 8)
      sum += *std::max_element(row, row + 8);
    return sum / (24 * 48);
  };
  struct Peak {
    int64_t dim;
    double unscaled, scaled;
  };
  for (const Peak peak : {Peak{4, .532, .347}, Peak{16, .743, .353}, Peak{64, .878, .361},
                          Peak{256, .939, .366}, Peak{1024, .971, .361}}) {
    EXPECT_NEAR(mean_peak(peak.dim, 1), peak.unscaled, 0.02) << peak.dim;
    EXPECT_NEAR(mean_peak(peak.dim, 0), peak.scaled, 0.02) << peak.dim;
  }
}

TEST_P(AttentionExamples, ScaleOfZeroOrBelowIsARealScale) {
  AttentionCase c = textbook(matrix(1, {1}), matrix(1, {0, std::log(3)}), matrix(1, {0, 4}));
  EXPECT_NEAR(attend(c, context()).out.at({0, 0}), 3, 1e-6);
  c.options.has_scale = 1;
  EXPECT_EQ(attend(c, context()).out.at({0, 0}), 2);
  c.options.scale = -1;
  EXPECT_NEAR(attend(c, context()).out.at({0, 0}), 1, 1e-6);
}

TEST_P(AttentionExamples, ConsecutiveHeadsShareAKvHead) {
  const AttentionCase c = AttentionCase::normal({.heads = 6, .kv_heads = 2, .value_dim = 1});
  c.v.assign({10, 20});
  EXPECT_EQ(attend(c, context()).out.values(), std::vector<double>({10, 10, 10, 20, 20, 20}));
}

TEST_P(AttentionExamples, CausalAlignment) {
  AttentionCase c = level(1, 5);
  c.options.causal = SOFTLANE_CAUSAL;
  EXPECT_EQ(picture(c, context()), "#####");
  c.options.causal = SOFTLANE_CAUSAL_TOP_LEFT;
  EXPECT_EQ(picture(c, context()), "#....");

  c = level(3, 5);
  c.key_lengths = Array::of({1}, {2}, SOFTLANE_I32);
  c.options.causal = SOFTLANE_CAUSAL_TOP_LEFT;
  EXPECT_EQ(picture(c, context()), "#.... ##... ##...");
  c.options.causal = SOFTLANE_CAUSAL;
  EXPECT_EQ(picture(c, context()), "..... #.... ##...");
  c.key_lengths = {};
  c.query_offsets = Array::of({1}, {1}, SOFTLANE_I64);
  EXPECT_EQ(picture(c, context()), "##... ###.. ####.");
}

TEST_P(AttentionExamples, MaskSenses) {
  AttentionCase c = level(1, 3);
  c.mask = Array::of({3}, {1, 0, -128}, SOFTLANE_BOOL);
  EXPECT_EQ(picture(c, context()), "#.#");
  c.options.mask_true_hides = 1;
  EXPECT_EQ(picture(c, context()), ".#.");
  c.options.mask_true_hides = 0;
  c.mask = Array::of({3}, {0, -kInf, std::log(3)});
  EXPECT_TRUE(within(attend(c, context()).weights, Array::of({1, 1, 1, 3}, {.25, 0, .75}), 1e-6));
}

TEST_P(AttentionExamples, WindowAndGlobalTokens) {
  AttentionCase c = level(3, 7);
  c.options.window_left = 1;
  EXPECT_EQ(picture(c, context()), "...#### ....### .....##");
  c.options.has_window_right = 1;
  EXPECT_EQ(picture(c, context()), "...##.. ....##. .....##");
  c.options.global_tokens = 2;
  EXPECT_EQ(picture(c, context()), "##.##.. ##..##. ##...##");
  c.options.causal = SOFTLANE_CAUSAL_TOP_LEFT;
  EXPECT_EQ(picture(c, context()), "#...... ##..... ###....");
}

TEST_P(AttentionExamples, WindowsAsWideAsTheirTypeHideNothing) {
  AttentionCase c = level(2, 3);
  c.options.window_left = c.options.window_right = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(picture(c, context()), "### ###");
}

TEST_P(AttentionExamples, BlockMask) {
  AttentionCase c = level(3, 7);
  c.options.block_queries = 2;
  c.options.block_keys = 3;
  c.block_mask = Array::of({2, 3}, {0, 1, 0, 1, 0, 1}, SOFTLANE_BOOL);
  EXPECT_EQ(picture(c, context()), "...###. ...###. ###...#");
  c.options.global_tokens = 1;
  EXPECT_EQ(picture(c, context()), "#..###. #..###. ###...#");
}

TEST_P(AttentionExamples, AlibiFallsOffOnBothSides) {
  AttentionCase c = level(2, 3);
  c.alibi = Array::of({1}, {std::log(2)});
  EXPECT_TRUE(within(attend(c, context()).weights,
                     Array::of({1, 1, 2, 3}, {.25, .5, .25, 1. / 7, 2. / 7, 4. / 7}), 1e-6));
}

TEST_P(AttentionExamples, SinkTakesWeightAndGivesNoValue) {
  AttentionCase c = level(1, 2);
  c.v.fill(8);
  c.sinks = Array::of({1}, {std::log(6)});
  const AttentionResult result = attend(c, context());
  EXPECT_NEAR(result.out.at({0, 0, 0, 0}), 2, 1e-6);
  EXPECT_NEAR(result.lse.at({0, 0, 0}), std::log(8), 1e-6);
}

TEST_P(AttentionExamples, SoftcapComesBeforeTheMask) {
  AttentionCase c = textbook(matrix(1, {1}), matrix(1, {1000, -1000}), matrix(1, {0, 1}));
  c.options.softcap = 2;
  c.mask = Array::of({2}, {0, 4});
  const AttentionResult result = attend(c, context());
  EXPECT_NEAR(result.out.at({0, 0}), 0.5, 1e-6);
  EXPECT_NEAR(result.lse.at({0}), 2 + std::log(2), 1e-6);
}

}  // namespace
}  // namespace softlane::test
