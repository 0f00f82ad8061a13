#include "reference/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "reference/tensor_row.h"

namespace softlane::detail::reference {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// What the mask adds to element i of its row.
double bias(const SoftmaxProblem& problem, const TensorRow& mask, int64_t i) {
  if (!present(problem.mask)) return 0;
  if (problem.mask.dtype != SOFTLANE_BOOL) return mask[i];
  return (mask[i] != 0) == problem.options.mask_true_hides ? kHidden : 0;
}

}  // namespace

void softmax(const SoftmaxProblem& problem) {
  const int64_t rows = row_count(problem.out, problem.axis);
  const int64_t width = problem.width();
  std::vector<double> scores(rows > 0 ? width : 0);
  for (int64_t row = 0; row < rows; ++row) {
    const TensorRow x(problem.x, problem.axis, row);
    const TensorRow mask(problem.mask, problem.axis, row);
    const TensorRow out(problem.out, problem.axis, row);

    double maximum = std::numeric_limits<double>::lowest();
    for (int64_t i = 0; i < width; ++i) {
      const double added = bias(problem, mask, i);
      scores[i] = added == kHidden ? kHidden : problem.options.scale * x[i] + added;
      maximum = std::max(maximum, scores[i]);
    }
    double sum = 0;
    for (const double score : scores) sum += std::exp(score - maximum);
    if (sum == 0) sum = 1;  // nothing is visible
    for (int64_t i = 0; i < width; ++i) {
      const double gap = scores[i] - maximum;
      out.set(i, problem.options.log ? gap - std::log(sum) : std::exp(gap) / sum);
    }
  }
}

}  // namespace softlane::detail::reference
