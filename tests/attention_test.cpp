// Attention's accuracy: within the contract's bound for any options, types, strides and sizes.
#include <cmath>
#include <numeric>

#include "support/attention_layouts.h"
#include "support/attention_model.h"
#include "support/attention_random.h"
#include "support/isa_test.h"

namespace softlane::test {
namespace {

SOFTLANE_ISA_SUITE(Attention);

// The SIMD paths are held to the model, so this is what holds them to the reference as well.
TEST(AttentionReference, IsTheModel) {
  for_random_cases(
      0, 100,
      [](AttentionCase& c, Random& random) {
        c.out_type = SOFTLANE_F64;
        c.with_weights = true;
        EXPECT_TRUE(AttentionModel(c).accepts(attend(scattered(c, random), kReference), 0x1p-48));
      },
      {.work = 1'000'000});
}

TEST_P(Attention, RandomCases) {
  for_random_cases(0, 100,
                   [](AttentionCase& c, Random&) { EXPECT_TRUE(meets_contract(c, context())); });
}

TEST_P(Attention, ManyRandomCasesSlow) {
  for_random_cases(1000, 250,
                   [](AttentionCase& c, Random&) { EXPECT_TRUE(meets_contract(c, context(3))); },
                   {.work = 12'000'000});
}

TEST_P(Attention, EveryCountOfQueries) {
  for (int64_t n = 1; n <= 100; ++n) {
    AttentionCase c = AttentionCase::normal({.n = n, .m = 70, .dim = 5, .value_dim = 9}, n);
    c.options.causal = n % 3 == 0 ? SOFTLANE_NOT_CAUSAL : SOFTLANE_CAUSAL;
    ASSERT_TRUE(meets_contract(c, context()));
  }
}

TEST_P(Attention, EveryCountOfKeys) {
  for (int64_t m = 1; m <= 130; ++m) {
    for (const int64_t n : {2, 49}) {
      ASSERT_TRUE(meets_contract(AttentionCase::normal({.n = n, .m = m, .dim = 4}, m), context()));
    }
  }
}

TEST_P(Attention, EveryHeadSize) {
  std::vector<int64_t> sizes(50);
  std::iota(sizes.begin(), sizes.end(), 1);
  sizes.insert(sizes.end(), {72, 80, 96, 256, SOFTLANE_MAX_HEAD_DIM});
  for (const int64_t dim : sizes) {
    for (const int64_t n : {1, 49}) {
      ASSERT_TRUE(
          meets_contract(AttentionCase::normal({.n = n, .m = 19, .dim = dim}, dim), context()));
    }
  }
}

// With no product to cancel another, a score's rounding errors are as large as S allows.
TEST_P(Attention, LargeHeadsOfPositiveElements) {
  for (const int64_t n : {1, 49}) {
    for (uint64_t seed = 0; seed < 12; ++seed) {
      const AttentionCase c =
          AttentionCase::normal({.n = n, .m = 2, .dim = 1024, .value_dim = 1}, seed);
      for (const Array& operand : {c.q, c.k}) {
        std::vector<double> values = operand.values();
        for (double& value : values) value = 2 + value / 8;
        operand.assign(values);
      }
      c.v.assign({1, -1});
      ASSERT_TRUE(meets_contract(c, context())) << seed;
    }
  }
}

TEST_P(Attention, TokenMajorDecodeIsHeadMajorDecode) {
  for (const softlane_dtype type : {SOFTLANE_F32, SOFTLANE_F16}) {
    for (const int64_t group : {1, 4, 7}) {
      AttentionCase c = AttentionCase::normal({.batch = 2,
                                               .heads = 6 * group,
                                               .kv_heads = 6,
                                               .m = group == 1 ? 2100 : 130,
                                               .dim = 72,
                                               .value_dim = 16},
                                              1, type);
      c.alibi = Array::normal({6 * group}, 2, SOFTLANE_F32, 0.01);
      c.with_weights = group == 7;
      const AttentionResult expected = attend(c, context());
      for (Array* stored : {&c.k, &c.v}) *stored = stored->transposed(1, 2).copy().transposed(1, 2);
      for (const int threads : {1, 3})
        EXPECT_TRUE(same_bits(attend(c, context(threads)), expected));
    }
  }
}

TEST_P(Attention, BothSidesOfASegmentsEnd) {
  for (const int64_t m : {2047, 2048, 2049, 4097}) {
    for (const int64_t n : {3, 49}) {
      AttentionCase c = AttentionCase::normal({.n = n, .m = m, .dim = 3}, m);
      c.options.causal = SOFTLANE_CAUSAL;
      ASSERT_TRUE(meets_contract(c, context(4)));
    }
  }
}

// Each block and segment then moves the running maximum, or none does.
TEST_P(Attention, ScoresThatKeepRisingOrFalling) {
  for (const double step : {0.01, -0.01, 0.5, -0.5}) {
    for (const int64_t n : {1, 49}) {
      const AttentionCase c = AttentionCase::normal({.n = n, .m = 2200, .dim = 1, .value_dim = 3});
      c.q.fill(1);
      for (int64_t j = 0; j < 2200; ++j)
        c.k.set({0, 0, j, 0}, step * static_cast<double>(j - 1100));
      ASSERT_TRUE(meets_contract(c, context()));
    }
  }
}

TEST_P(Attention, CausalLengthsAndAMaskAtOddSizes) {
  AttentionCase c = AttentionCase::normal({.batch = 3, .heads = 2, .n = 53, .m = 131, .dim = 37});
  c.options.causal = SOFTLANE_CAUSAL;
  c.key_lengths = Array::of({3}, {131, 67, 11}, SOFTLANE_I64);
  c.mask = Array::generate(
      {53, 131}, [](int64_t i) { return i % 7 != 0; }, SOFTLANE_BOOL);
  c.with_weights = true;
  EXPECT_TRUE(meets_contract(c, context()));
}

TEST_P(Attention, CausalOver4096TokensSlow) {
  AttentionCase c = AttentionCase::normal({.n = 4096, .m = 4096, .dim = 4});
  c.options.causal = SOFTLANE_CAUSAL;
  const AttentionResult result = attend(c, context(2));
  for (const int64_t first : {0, 2020, 4040}) {
    EXPECT_TRUE(
        AttentionModel(c.queries(first, first + 56)).accepts(slice(result, 2, first, first + 56)));
  }
}

TEST_P(Attention, WindowFarFromTheFirstKeys) {
  for (const int64_t n : {1, 49}) {
    AttentionCase c = AttentionCase::normal({.n = n, .m = 4200, .dim = 4});
    c.options.causal = SOFTLANE_CAUSAL;
    c.options.window_left = 110;
    EXPECT_TRUE(meets_contract(c, context(2)));
    c.options.global_tokens = 3;
    EXPECT_TRUE(meets_contract(c, context(2)));
  }
}

// T5 does not scale its scores, and adds a bias per head that depends only on key minus query. A
// view with a stride of -1 expands the table of distances without a copy.
TEST_P(Attention, T5RelativeBias) {
  constexpr int64_t kHeads = 3;
  constexpr int64_t kTokens = 70;
  AttentionCase c = AttentionCase::normal(
      {.batch = 2, .heads = kHeads, .kv_heads = kHeads, .n = kTokens, .m = kTokens, .dim = 16});
  c.options.scale = 1;
  const Array table = Array::normal({kHeads, 2 * kTokens - 1}, 5, SOFTLANE_F32, 3);
  c.mask = Array::generate({1, kHeads, kTokens, kTokens}, [&](int64_t i) {
    return table.at({i / kTokens / kTokens, i % kTokens - i / kTokens % kTokens + kTokens - 1});
  });
  EXPECT_TRUE(meets_contract(c, context()));

  const AttentionResult result = c.blank_result();
  softlane_attention_args args = c.args(result);
  args.mask = view(Tensor(table.slice(1, kTokens - 1, kTokens)).data, SOFTLANE_F32,
                   {kHeads, kTokens, kTokens}, {2 * kTokens - 1, -1, 1});
  attention(args, context());
  EXPECT_TRUE(same_bits(result, attend(c, context())));
}

TEST_P(Attention, Int8ScalesBroadcast) {
  for (const int64_t n : {2, 49}) {
    AttentionCase c = AttentionCase::normal(
        {.batch = 2, .heads = 2, .kv_heads = 2, .n = n, .m = 70}, 1, SOFTLANE_I8);
    c.k_scale = Array::of({2, 1}, {0.02, -0.01}, SOFTLANE_F16);
    c.v_scale = Array::of({}, {0.5}, SOFTLANE_BF16);
    EXPECT_TRUE(meets_contract(c, context()));
  }
}

TEST_P(Attention, NarrowOutputsAreRoundedOnce) {
  for_random_cases(200, 20,
                   [](AttentionCase& c, Random& random) {
                     c.out_type = SOFTLANE_F32;
                     c.with_weights = true;
                     AttentionResult rounded = attend(c, context());
                     c.out_type = random.pick({SOFTLANE_F16, SOFTLANE_BF16});
                     rounded.out = rounded.out.copy(c.out_type);
                     rounded.weights = rounded.weights.copy(c.out_type);
                     EXPECT_TRUE(same_bits(attend(c, context()), rounded));
                   },
                   {.work = 1'000'000});
}

TEST_P(Attention, OutputsLieBetweenTheVisibleValues) {
  for_random_cases(300, 30,
                   [](AttentionCase& c, Random&) {
                     c.sinks = {};
                     c.out_type = SOFTLANE_F32;
                     const AttentionSizes sizes = c.sizes();
                     const std::vector<double> bias = bias_of(c);
                     const std::vector<double> v = c.v.values();
                     const std::vector<double> out = attend(c, context()).out.values();
                     for (int64_t i = 0; i < std::ssize(out); ++i) {
                       const int64_t row = i / sizes.value_dim;
                       const int64_t first =
                           kv_head_of_row(c, row) * sizes.m * sizes.value_dim + i % sizes.value_dim;
                       double lowest = kInf;
                       double highest = -kInf;
                       for (int64_t j = 0; j < sizes.m; ++j) {
                         if (bias[row * sizes.m + j] == -kInf) continue;
                         lowest = std::min(lowest, v[first + j * sizes.value_dim]);
                         highest = std::max(highest, v[first + j * sizes.value_dim]);
                       }
                       if (lowest > highest) lowest = highest = 0;
                       // The quotient of two rounded sums can pass an end by a rounding.
                       const double slack =
                           2 * kEpsilon * std::max(std::abs(lowest), std::abs(highest));
                       ASSERT_GE(out[i], lowest - slack);
                       ASSERT_LE(out[i], highest + slack);
                     }
                   },
                   {.work = 1'000'000, .int8 = false});
}

TEST_P(Attention, PermutingTokensPermutesSelfAttention) {
  const AttentionCase c = AttentionCase::normal({.n = 101, .m = 101, .dim = 16});
  const auto permuted = [](const Array& tokens) {
    Array moved(tokens.shape());
    for (int64_t i = 0; i < 101; ++i)
      moved.select(2, i).assign(tokens.select(2, i * 37 % 101).values());
    return moved;
  };
  const AttentionResult result = attend(c, context());
  const AttentionCase other{.q = permuted(c.q), .k = permuted(c.k), .v = permuted(c.v)};
  EXPECT_TRUE(AttentionModel(other).accepts({permuted(result.out), permuted(result.lse)}));
}

TEST_P(Attention, ALaterTokenChangesNoEarlierCausalOutput) {
  for (const int64_t token : {1, 23, 64, 99}) {
    AttentionCase c = AttentionCase::normal({.n = 100, .m = 100});
    c.options.causal = SOFTLANE_CAUSAL;
    const AttentionResult before = attend(c, context());
    for (const Array& tokens : {c.q, c.k, c.v}) tokens.select(2, token).fill(1e4);
    const AttentionResult after = attend(c, context());
    EXPECT_TRUE(same_bits(slice(after, 2, 0, token), slice(before, 2, 0, token)));
    EXPECT_FALSE(same_bits(slice(after, 2, token, token + 1), slice(before, 2, token, token + 1)));
  }
}

TEST_P(Attention, LeadingAxesMayBeLeftOut) {
  AttentionCase c = AttentionCase::normal({.heads = 2, .n = 5, .m = 9});
  c.with_weights = true;
  AttentionResult expected = attend(c, context());
  for (int dropped = 1; dropped <= 2; ++dropped) {
    for (Array* array : {&c.q, &c.k, &c.v, &expected.out, &expected.lse, &expected.weights}) {
      *array = array->select(0, 0);
    }
    EXPECT_TRUE(same_bits(attend(c, context()), expected));
  }
}

}  // namespace
}  // namespace softlane::test
