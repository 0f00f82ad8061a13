#include "ops/softmax/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/interruption.h"
#include "core/tensor_row.h"

namespace softlane::detail::reference {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
// Scores are kept times this, so that those of finite f64 inputs cannot overflow.
constexpr double kShrink = 0x1p-200;

// What the mask adds to element i of its row.
double bias(const SoftmaxProblem& problem, const TensorRow& mask, int64_t i) {
  if (!present(problem.mask)) return 0;
  if (problem.mask.dtype != SOFTLANE_BOOL) return mask[i];
  return (mask[i] != 0) == problem.options.mask_true_hides ? kHidden : 0;
}

}  // namespace

void softmax(const SoftmaxProblem& problem, const softlane_context& context) {
  const int64_t rows = row_count(problem.out, problem.axis);
  const int64_t width = problem.width();
  std::vector<double> scores(rows > 0 ? width : 0);
  for (int64_t row = 0; row < rows; ++row) {
    throw_if_interrupted(context);
    const TensorRow x(problem.x, problem.axis, row);
    const TensorRow mask(problem.mask, problem.axis, row);
    const TensorRow out(problem.out, problem.axis, row);

    double maximum = std::numeric_limits<double>::lowest();
    for (int64_t i = 0; i < width; ++i) {
      const double added = bias(problem, mask, i);
      scores[i] =
          added == kHidden ? kHidden : kShrink * problem.options.scale * x[i] + kShrink * added;
      maximum = std::max(maximum, scores[i]);
    }
    double sum = 0;
    for (const double score : scores) sum += std::exp((score - maximum) / kShrink);
    if (sum == 0) sum = 1;  // nothing is visible
    for (int64_t i = 0; i < width; ++i) {
      const double gap = (scores[i] - maximum) / kShrink;
      out.set(i, problem.options.log ? gap - std::log(sum) : std::exp(gap) / sum);
    }
  }
}

void softmax_backward(const SoftmaxBackwardProblem& problem, const softlane_context& context) {
  const SoftmaxProblem& forward = problem.forward;
  const bool log = forward.options.log;
  for (int64_t row = 0; row < row_count(forward.out, forward.axis); ++row) {
    throw_if_interrupted(context);
    const TensorRow y(forward.out, forward.axis, row);
    const TensorRow mask(forward.mask, forward.axis, row);
    const TensorRow grad_out(problem.grad_out, forward.axis, row);
    const TensorRow grad_x(problem.grad_x, forward.axis, row);
    const auto visible = [&](int64_t i) {
      return bias(forward, mask, i) != kHidden && y[i] != kHidden;
    };

    double sum = 0;
    for (int64_t i = 0; i < forward.width(); ++i) {
      if (visible(i)) sum += log ? grad_out[i] : grad_out[i] * y[i];
    }
    for (int64_t i = 0; i < forward.width(); ++i) {
      const double slope = log ? grad_out[i] - std::exp(y[i]) * sum : y[i] * (grad_out[i] - sum);
      grad_x.set(i, visible(i) ? forward.options.scale * slope : 0);
    }
  }
}

void softmax_jacobian(const JacobianProblem& problem, const softlane_context& context) {
  const int last = problem.y.rank - 1;
  const int64_t width = problem.width();
  for (int64_t row = 0; row < row_count(problem.y, last); ++row) {
    throw_if_interrupted(context);
    const TensorRow y(problem.y, last, row);
    for (int64_t i = 0; i < width; ++i) {
      const TensorRow out(problem.out, last + 1, row * width + i);
      for (int64_t j = 0; j < width; ++j) out.set(j, (i == j ? y[i] : 0) - y[i] * y[j]);
    }
  }
}

}  // namespace softlane::detail::reference
