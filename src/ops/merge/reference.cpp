#include "ops/merge/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/interruption.h"
#include "core/log_sum.h"
#include "core/tensor_row.h"

namespace softlane::detail::reference {

void merge(const MergeProblem& problem, const softlane_context& context) {
  if (problem.writes_nothing()) return;
  const int axes = problem.leading_axes();
  for (int64_t row = 0; row < problem.rows(); ++row) {
    throw_if_interrupted(context);
    std::vector<double> lses;
    double maximum = std::numeric_limits<double>::lowest();
    for (const Tensor& part : problem.lses) {
      lses.push_back(load_element(part, offset_of_flat(part, axes, row)));
      maximum = std::max(maximum, lses.back());
    }
    const auto term = [&](double lse) { return std::exp((lse - maximum) / lse_unit(maximum)); };
    double sum = 0;
    for (const double lse : lses) sum += term(lse);

    for (int64_t i = 0; i < problem.value_dim(); ++i) {
      double total = 0;
      for (size_t part = 0; part < lses.size(); ++part) {
        if (lses[part] == -std::numeric_limits<double>::infinity()) continue;
        total += term(lses[part]) / sum * TensorRow(problem.outputs[part], axes, row)[i];
      }
      TensorRow(problem.out, axes, row).set(i, total);
    }
    if (present(problem.lse)) {
      store_element(problem.lse, offset_of_flat(problem.lse, axes, row),
                    wide_lse(maximum, std::log(sum)));
    }
  }
}

}  // namespace softlane::detail::reference
