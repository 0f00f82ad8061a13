// What an F64 log-sum-exp holds.
//
// Merging parts of attention needs each part's log(sum), which a large maximum swallows: under a
// mask of -1e9, an F32 is the same for one key and for a million. An F64 has room for it, but not
// beside a mask of the lowest float. So from 2^60 on, where it would be lost entirely, log(sum) is
// magnified to fill the digits that an F32 lacks. Rounded to F32, the value is the same either way.
#pragma once

#include <cmath>
#include <limits>

namespace softlane::detail {

inline constexpr double kLeastMagnifiedLse = 0x1p60;

// What 1 in log(sum) adds to an F64 log-sum-exp of about this size.
inline double lse_unit(double lse) {
  const double size = std::abs(lse);
  if (!(size <= std::numeric_limits<float>::max())) return 1;
  const double rounded = static_cast<float>(size);
  return rounded < kLeastMagnifiedLse ? 1 : rounded * 0x1p-31;
}

inline double wide_lse(double maximum, double log_sum) {
  return maximum + log_sum * lse_unit(maximum);
}

}  // namespace softlane::detail
