// Times calls side by side, so that a change of clock speed or load touches them all alike.
#pragma once

#include <functional>
#include <vector>

namespace softlane::measure {

using Call = std::function<void()>;

// Each call's best time in seconds. The calls take turns of a few milliseconds, long enough to
// warm the caches again, until `seconds` have passed in all and each has had `min_turns`.
std::vector<double> best_seconds(const std::vector<Call>& calls, double seconds, int min_turns = 2);

inline double best_seconds(const Call& call, double seconds, int min_turns = 2) {
  return best_seconds(std::vector<Call>{call}, seconds, min_turns)[0];
}

}  // namespace softlane::measure
