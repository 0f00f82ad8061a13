// How far a result lies from the reference's.
#pragma once

#include "cli/files/array.h"

namespace softlane::cli {

inline constexpr Context kReference{.isa = SOFTLANE_ISA_REFERENCE};

// 0 where both are NaN or the same infinity, and infinite where only one is.
double distance(double actual, double expected);

struct Difference {
  double largest = 0;
  double rms = 0;
};

Difference difference(const Array& actual, const Array& expected);

}  // namespace softlane::cli
