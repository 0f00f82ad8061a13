// Softmax and its gradient on inputs that f32 could not subtract or sum.
#include "softmax_support.h"

namespace softlane::test {
namespace {

SOFTLANE_ISA_SUITE(SoftmaxRange);

Array f64_near(double centre, const Shape& shape, uint64_t seed) {
  const std::vector<double> noise = Array::normal(shape, seed).values();
  return Array::generate(
      shape, [&](int64_t i) { return centre + 3 * noise[i]; }, SOFTLANE_F64);
}

TEST_P(SoftmaxRange, F64IsNotRoundedBeforeTheMaximumIsTaken) {
  const Array pair = Array::of({2}, {-1e8, -1e8 + 1}, SOFTLANE_F64);
  const Array expected = Array::of({2}, {0.26894142, 0.73105858});
  EXPECT_TRUE(within(softmax_of(pair, context()), expected, 2e-7));
  EXPECT_TRUE(
      within(softmax_of(Array::of({2}, {0, 0}), context(), {.mask = pair}), expected, 2e-7));

  for (const Shape& shape :
       {Shape{70, 1}, Shape{300, 3}, Shape{9, 70}, Shape{3, 4097}, Shape{1, 40000}}) {
    const Array x = f64_near(1e10, shape, 1);
    const Array flags = random_flags(shape, 2);
    const Array mask = where(flags, f64_near(-1e9, shape, 3), -kInf);
    for (const int log : {0, 1}) {
      SCOPED_TRACE(shape[1]);
      EXPECT_TRUE(meets_tolerance(x, context(), {.log = log}));
      EXPECT_TRUE(meets_tolerance(x, context(), {.mask = flags, .log = log, .scale = -0.3F}));
      EXPECT_TRUE(meets_tolerance(Array::normal(shape, 4, SOFTLANE_BF16), context(),
                                  {.mask = mask, .log = log}));
      EXPECT_TRUE(same_bits(softmax_of(column_major(x), context(2), {.mask = mask, .log = log}),
                            softmax_of(x, context(), {.mask = mask, .log = log})));
    }
  }
}

TEST_P(SoftmaxRange, TheLargestF64ScoresDoNotOverflow) {
  const Array x = Array::of({3}, {1.7e308, -1.7e308, 1.6e308}, SOFTLANE_F64);
  for (const Context& how : {context(), kReference}) {
    EXPECT_TRUE(
        same_bits(softmax_of(x, how, {.mask = x, .scale = 3e38F}), Array::of({3}, {1, 0, 0})));
  }
}

TEST_P(SoftmaxRange, TheGradientIsFiniteWhereItsSumsWouldOverflow) {
  for (const int64_t width : {4, 1500}) {
    const Array grad = Array::normal({3, width}, 5);
    grad.select(0, 1).fill(3e38);
    grad.set({1, 0}, -3e38);
    const Array mask = where(random_flags({width}, 6, 99), f64_near(0, {width}, 7), -kInf);
    for (const int log : {0, 1}) {
      auto forward = sized(softlane_softmax_args{.mask = mask, .log = log, .scale = 0x1p-12F});
      const Array y = softmax_of(Array::normal({3, width}, 8), context(), forward);
      forward.out = y;
      const Array expected({3, width}, SOFTLANE_F64);
      softmax_backward({.forward = &forward, .grad_out = grad, .grad_x = expected}, kReference);
      const Array in_place = grad.copy();
      softmax_backward({.forward = &forward, .grad_out = in_place, .grad_x = in_place}, context());
      EXPECT_TRUE(within(in_place, expected,
                         [&](int64_t i) {
                           return 0x1p-12 * kEpsilon * (i / width == 1 ? 3e38 : 5) *
                                  (log != 0 ? 20 * width : 26);
                         }))
          << width << " " << log;
    }
  }
}

TEST_P(SoftmaxRange, ATensorWithNoAxesIsOneRow) {
  for (const Context& how : {context(), kReference}) {
    EXPECT_EQ(softmax_of(Array::of({}, {-5}), how).at({}), 1);
    EXPECT_EQ(softmax_of(Array::of({}, {-5}), how, {.log = 1, .has_axis = 1}).at({}), 0);
  }
}

}  // namespace
}  // namespace softlane::test
