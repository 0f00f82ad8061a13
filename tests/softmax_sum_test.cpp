// The worst row for softmax's order of summation.
#include <cmath>

#include "support/array.h"
#include "support/isa_test.h"

namespace softlane::test {
namespace {

SOFTLANE_ISA_SUITE(SoftmaxSum);

// Each addition that the peak's term goes through brings just under half an ulp, which a plain sum
// rounds away: 25 of them are more than the tolerance.
TEST_P(SoftmaxSum, TermsThatRoundAwayOneByOne) {
  const Array x({4096});
  x.fill(-100);
  x.set({0}, 0);
  const double low = std::log(0.95 * kEpsilon / 2);
  for (const int64_t i : {1, 2, 4, 8, 16, 32, 48, 64, 128, 192}) x.set({i}, low);
  for (int64_t i = 256; i < 4096; i += 256) x.set({i}, low);
  const Array y({4096});
  softmax({.x = x, .out = y}, context());
  EXPECT_NEAR(y.at({0}), 1 / (1 + 25 * std::exp(low)), 8 * kEpsilon);
}

}  // namespace
}  // namespace softlane::test
