// Joining partial attention results.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/log_sum.h"
#include "support/isa_test.h"
#include "support/run_tight.h"

namespace softlane::test {
namespace {

SOFTLANE_ISA_SUITE(Merge);

constexpr double kLargest = std::numeric_limits<float>::max();

struct Part {
  Array out, lse;
};

Part blank(Shape shape, softlane_dtype out_type = SOFTLANE_F32) {
  const Array out(shape, out_type);
  shape.pop_back();
  return {out, Array(shape, out_type == SOFTLANE_F64 ? SOFTLANE_F64 : SOFTLANE_F32)};
}

Part normal_part(const Shape& shape, uint64_t seed, softlane_dtype dtype = SOFTLANE_F32) {
  return {Array::normal(shape, seed, dtype),
          Array::normal(blank(shape).lse.shape(), ~seed, SOFTLANE_F32, 4)};
}

Part merge_into(const Part& result, const std::vector<Part>& parts, const Context& context) {
  std::vector<Tensor> outputs;
  std::vector<Tensor> lses;
  for (const Part& part : parts) {
    outputs.push_back(part.out);
    lses.push_back(part.lse);
  }
  run_tight(merge, merge_workspace_size,
            {.parts = std::ssize(parts),
             .outputs = outputs.data(),
             .lses = lses.data(),
             .out = result.out,
             .lse = result.lse},
            context);
  return result;
}

Part merged(const std::vector<Part>& parts, const Context& context,
            softlane_dtype dtype = SOFTLANE_F32) {
  return merge_into(blank(parts[0].out.shape(), dtype), parts, context);
}

testing::AssertionResult same_parts(const Part& actual, const Part& expected) {
  const testing::AssertionResult outs = same_bits(actual.out, expected.out);
  return outs ? same_bits(actual.lse, expected.lse) : outs;
}

TEST_P(Merge, GivesAttentionOverAllTheKeys) {
  const Array q = Array::normal({2, 5, 16}, 1);
  const Array k = Array::normal({2, 70, 16}, 2);
  const Array v = Array::normal({2, 70, 11}, 3);
  const auto over = [&](int64_t begin, int64_t end) {
    Part part = blank({2, 5, 11});
    attention({.q = q,
               .k = k.slice(1, begin, end),
               .v = v.slice(1, begin, end),
               .out = part.out,
               .lse = part.lse},
              kReference);
    return part;
  };
  const Part whole = over(0, 70);
  for (const Context& how : {context(), kReference}) {
    const Part result = merged({over(0, 1), over(1, 1), over(1, 40), over(40, 70)}, how);
    EXPECT_TRUE(within(result.out, whole.out, 1e-6));
    EXPECT_TRUE(within(result.lse, whole.lse, 1e-6));
  }
}

TEST_P(Merge, MeetsItsBoundAndHasOneAnswer) {
  Random random(4);
  for (int repeat = 0; repeat < 100; ++repeat) {
    SCOPED_TRACE(repeat);
    const int64_t dim = random.pick({1, 7, 16, 40, 65});
    const Shape shape =
        random.pick({Shape{dim}, Shape{33, dim}, Shape{2, 9, 1, dim}, Shape{3, 2, dim}});
    const int64_t count = random.pick({1, 2, 3, 9});
    const double shift = random.pick({0.0, 1000.0, -1e9, -1e30});
    std::vector<Part> parts;
    double largest = 0;
    for (int64_t part = 0; part < count; ++part) {
      parts.push_back(
          normal_part(shape, random.bits(),
                      random.pick<softlane_dtype>({SOFTLANE_F32, SOFTLANE_F16, SOFTLANE_BF16})));
      // F32 could not tell such parts' weights.
      if (shift < 0 || random.one_in(9)) parts.back().lse = parts.back().lse.copy(SOFTLANE_F64);
      std::vector<double> lses = parts.back().lse.values();
      for (double& lse : lses) lse = random.one_in(5) ? -kInf : lse + shift;
      parts.back().lse.assign(lses);
      for (const double value : parts.back().out.values())
        largest = std::max(largest, std::abs(value));
    }
    const Part actual = merged(parts, context());
    const Part expected = merged(parts, kReference, SOFTLANE_F64);
    const std::vector<double> lses = expected.lse.values();
    ASSERT_TRUE(within(actual.out, expected.out, kEpsilon * (4 + 2 * count) * largest));
    ASSERT_TRUE(within(actual.lse, expected.lse,
                       [&](int64_t i) { return kEpsilon * (4 + 2 * count + std::abs(lses[i])); }));

    for (Part& part : parts) part = {part.out.scattered(random), part.lse.scattered(random)};
    const Part result = blank(shape, SOFTLANE_BF16);
    ASSERT_TRUE(same_parts(
        merge_into({result.out.scattered(random), result.lse.scattered(random)}, parts, context()),
        {actual.out.copy(SOFTLANE_BF16), actual.lse}));
  }
}

TEST_P(Merge, WeighsPartsUnderAHugeMaskOrRefusesThem) {
  const auto part = [](double value, double lse, softlane_dtype dtype) {
    return Part{Array::of({1}, {value}), Array::of({}, {lse}, dtype)};
  };
  for (const Context& how : {context(), kReference}) {
    for (const double mask : {-1e9, -0x1p64, double{-1e30F}, -kLargest}) {
      const auto of_keys = [&](double value, double keys) {
        return part(value, detail::wide_lse(mask, std::log(keys)), SOFTLANE_F64);
      };
      const Part two =
          merge_into({Array({1}), Array({}, SOFTLANE_F64)}, {of_keys(0, 1), of_keys(8, 3)}, how);
      EXPECT_NEAR(two.out.at({0}), 6, 1e-5) << mask;
      EXPECT_EQ(static_cast<float>(two.lse.at({})), static_cast<float>(mask));
      EXPECT_NEAR(merged({two, of_keys(2, 12)}, how).out.at({0}), 3, 1e-5) << mask;

      const Part narrow = part(5, mask, SOFTLANE_F32);
      EXPECT_TRUE(refuses("lses", [&] { merged({narrow, narrow}, how); })) << mask;
      EXPECT_EQ(merged({narrow, narrow, part(7, 0, SOFTLANE_F32)}, how).out.at({0}), 7);
    }
    const Part coarse = part(5, -1e16, SOFTLANE_F64);
    EXPECT_TRUE(refuses("lses", [&] { merged({coarse, coarse}, how); }));
  }
}

TEST_P(Merge, TheMeanOfTheLargestValuesIsFinite) {
  std::vector<Part> parts;
  for (int seed = 0; seed < 7; ++seed) {
    parts.push_back(normal_part({200, 3}, seed));
    parts.back().out.fill(-kLargest);
  }
  EXPECT_TRUE(within(merged(parts, context()).out, parts[0].out, 18 * kEpsilon * kLargest));
  parts[3].out.set({5, 1}, -kInf);
  EXPECT_EQ(merged(parts, context()).out.at({5, 1}), -kInf);
}

TEST_P(Merge, EmptyPartsHaveNoEffect) {
  const Shape shape{3, 20};
  const Part part = normal_part(shape, 5);
  const Part empty = blank(shape);  // its output is NaN
  empty.lse.fill(-kInf);
  const Part nothing{Array::generate(shape, [](int64_t) { return 0; }), empty.lse};
  for (const Context& how : {context(), kReference}) {
    EXPECT_TRUE(same_parts(merged({empty, part, empty}, how), part));
    EXPECT_TRUE(same_parts(merged({empty, empty}, how), nothing));
    EXPECT_TRUE(same_parts(merge_into(blank(shape), {}, how), nothing));
  }
}

TEST_P(Merge, ANaNSpoilsItsOwnRowOnly) {
  for (const double bad : {kNaN, kInf}) {
    const std::vector<Part> parts{normal_part({3, 20}, 6), normal_part({3, 20}, 7)};
    const Part expected = merged(parts, context());
    expected.out.select(0, 1).fill(kNaN);
    expected.lse.set({1}, kNaN);
    parts[0].lse.set({1}, bad);
    EXPECT_TRUE(same_parts(merged(parts, context()), expected));
    // A part whose weight underflows is still not empty.
    parts[0].lse.set({1}, -500);
    parts[0].out.set({1, 4}, kNaN);
    EXPECT_TRUE(std::isnan(merged(parts, context()).out.at({1, 4})));
  }
}

TEST_P(Merge, ThreadsChangeNoBitAndLseIsOptional) {
  const std::vector<Part> parts{normal_part({4, 500, 64}, 8), normal_part({4, 500, 64}, 9)};
  const Part result = merge_into({Array({4, 500, 64}), {}}, parts, context(2));
  EXPECT_TRUE(same_bits(result.out, merged(parts, context()).out));
}

TEST_P(Merge, EmptyTensorsAreValid) {
  for (const Context& how : {context(), kReference}) {
    EXPECT_NO_THROW(merged({normal_part({0, 4}, 10)}, how));
    const Part no_values = normal_part({4, 0}, 11);
    EXPECT_TRUE(same_parts(merged({no_values}, how), no_values));
  }
}

TEST(MergeArguments, EachFaultIsNamedAndNothingIsWritten) {
  const Part part = normal_part({3, 4}, 12);
  const Part result = blank({3, 4});
  const auto refused = [&](const char* name, const Part& second) {
    return refuses(name, [&] { merge_into(result, {part, second}, {}); });
  };
  EXPECT_TRUE(refused("outputs[1]", {Array({3, 5}), part.lse}));
  EXPECT_TRUE(refused("outputs[1]", {{}, part.lse}));
  EXPECT_TRUE(refused("lses[1]", {part.out, Array({4})}));
  EXPECT_TRUE(refused("lses[1]", {part.out, Array({3}, SOFTLANE_F16)}));
  EXPECT_TRUE(refused("out", {result.out, part.lse}));
  EXPECT_TRUE(refused("lse", {part.out, result.lse}));
  EXPECT_TRUE(refuses("lse", [&] { merge_into({result.out, Array({3, 1})}, {part}, {}); }));
  EXPECT_TRUE(refuses("outputs", [&] { merge({.parts = 1, .out = result.out}); }));
  for (const int64_t parts : {-1, SOFTLANE_MAX_MERGE_PARTS + 1}) {
    EXPECT_TRUE(refuses("parts", [&] { merge({.parts = parts, .out = result.out}); }));
  }
  EXPECT_TRUE(same_parts(result, blank({3, 4})));
}

}  // namespace
}  // namespace softlane::test
