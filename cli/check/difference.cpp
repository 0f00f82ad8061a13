#include "cli/check/difference.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cli/files/failure.h"

namespace softlane::cli {

double distance(double actual, double expected) {
  if (std::isnan(actual) != std::isnan(expected)) return std::numeric_limits<double>::infinity();
  // A log-softmax can lie below the lowest float, and is then rightly infinite.
  if (std::isinf(actual) && actual == static_cast<float>(expected)) return 0;
  return std::isnan(actual) ? 0 : std::abs(actual - expected);
}

Difference difference(const Array& actual, const Array& expected) {
  if (actual.shape() != expected.shape()) {
    fail("cannot compare ", to_text(actual.shape()), " with ", to_text(expected.shape()));
  }
  Difference result;
  double squares = 0;
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double error = distance(actual[i], expected[i]);
    result.largest = std::max(result.largest, error);
    squares += error * error;
  }
  result.rms = std::sqrt(squares / static_cast<double>(std::max<int64_t>(actual.size(), 1)));
  return result;
}

}  // namespace softlane::cli
