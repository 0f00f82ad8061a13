#include "ops/merge/check_lses.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/element.h"
#include "core/error.h"
#include "core/log_sum.h"

namespace softlane::detail {
namespace {

// A part whose log-sum-exp is this far below the largest has no weight to speak of.
constexpr double kNegligibleGap = 20;

// From here on, floats are 2 apart.
bool is_coarse(float lse) {
  return std::abs(lse) >= 0x1p24F && std::abs(lse) <= std::numeric_limits<float>::max();
}
// From here on, doubles are 2^-8 apart, until log(sum) is magnified.
bool is_coarse(double lse) { return std::abs(lse) >= 0x1p44 && std::abs(lse) < kLeastMagnifiedLse; }

template <class T>
bool has_coarse(const Tensor& lses) {
  // The last axes that are one run of memory get a loop that the compiler can vectorise.
  int outer = lses.rank;
  int64_t run = 1;
  for (; outer > 0 && (lses.shape[outer - 1] == 1 || lses.strides[outer - 1] == run); --outer) {
    run *= lses.shape[outer - 1];
  }
  const int64_t runs = element_count(lses) / run;
  int found = 0;
  for (int64_t number = 0; number < runs; ++number) {
    const T* values = static_cast<const T*>(lses.data) + offset_of_flat(lses, outer, number);
    for (int64_t i = 0; i < run; ++i) found |= is_coarse(values[i]) ? 1 : 0;
  }
  return found != 0;
}

void check_row(const MergeProblem& problem, int64_t row) {
  const auto lse_of = [&](const Tensor& part) {
    return load_element(part, offset_of_flat(part, part.rank, row));
  };
  double largest = std::numeric_limits<double>::lowest();
  for (const Tensor& part : problem.lses) largest = std::max(largest, lse_of(part));
  int leading = 0;
  DType coarse = SOFTLANE_NONE;
  for (const Tensor& part : problem.lses) {
    const double lse = lse_of(part);
    if (!(largest - lse < kNegligibleGap)) continue;
    ++leading;
    if (part.dtype == SOFTLANE_F32 ? is_coarse(static_cast<float>(lse)) : is_coarse(lse)) {
      coarse = part.dtype;
    }
  }
  if (leading < 2 || coarse == SOFTLANE_NONE) return;
  fail("lses", "in row ", row, ", ", leading, " parts are near ", largest, ", where ",
       softlane_dtype_name(coarse), " is too coarse to tell their weights; ",
       coarse == SOFTLANE_F32 ? "take float64 log-sum-exps from attention, or " : "",
       "hide keys with a boolean mask or -inf");
}

}  // namespace

void check_lses_can_be_weighed(const MergeProblem& problem, const Execution& execution) {
  if (problem.writes_nothing()) return;
  const auto is_suspect = [&](const Tensor& part) {
    throw_if_interrupted(execution);
    return part.dtype == SOFTLANE_F32 ? has_coarse<float>(part) : has_coarse<double>(part);
  };
  if (std::ranges::none_of(problem.lses, is_suspect)) return;
  for (int64_t row = 0; row < problem.rows(); ++row) {
    throw_if_interrupted(execution);
    check_row(problem, row);
  }
}

}  // namespace softlane::detail
