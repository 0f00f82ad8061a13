#include "ops/merge/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "core/tensor_row.h"

namespace softlane::detail::reference {

void merge(const MergeProblem& problem) {
  if (problem.writes_nothing()) return;
  const int axes = problem.leading_axes();
  for (int64_t row = 0; row < problem.rows(); ++row) {
    std::vector<double> lses;
    double maximum = std::numeric_limits<double>::lowest();
    for (const Tensor& part : problem.lses) {
      lses.push_back(load_element(part, offset_of_flat(part, axes, row)));
      maximum = std::max(maximum, lses.back());
    }
    double sum = 0;
    for (const double lse : lses) sum += std::exp(lse - maximum);

    for (int64_t i = 0; i < problem.value_dim(); ++i) {
      double total = 0;
      for (size_t part = 0; part < lses.size(); ++part) {
        if (lses[part] == -std::numeric_limits<double>::infinity()) continue;
        total +=
            std::exp(lses[part] - maximum) / sum * TensorRow(problem.outputs[part], axes, row)[i];
      }
      TensorRow(problem.out, axes, row).set(i, total);
    }
    if (present(problem.lse)) {
      store_element(problem.lse, offset_of_flat(problem.lse, axes, row), maximum + std::log(sum));
    }
  }
}

}  // namespace softlane::detail::reference
