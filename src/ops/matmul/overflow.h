// A product or a partial sum can pass f32's range though the element fits. The CPU's sticky
// overflow flag tells of that at no cost to the kernels, and NaN or infinite inputs do not raise
// it.
#pragma once

#include <cfenv>
#include <optional>

#include "core/interruption.h"
#include "ops/matmul/kernels.h"

namespace softlane::detail {

// Sets aside a flag that was raised earlier, for as long as it lives.
class OverflowWatch {
 public:
  OverflowWatch() {
    if (has_seen_one()) std::feholdexcept(&earlier_.emplace());
  }
  ~OverflowWatch() {
    if (earlier_) std::fesetenv(&*earlier_);
  }
  OverflowWatch(const OverflowWatch&) = delete;
  OverflowWatch& operator=(const OverflowWatch&) = delete;

  static bool has_seen_one() { return std::fetestexcept(FE_OVERFLOW) != 0; }

 private:
  std::optional<std::fenv_t> earlier_;
};

// Sums again in f64 each element of the block that came out infinite or NaN.
void repair_overflows(const MatmulProblem& problem, const MatmulBlock& block,
                      const Interruption& stop);

}  // namespace softlane::detail
