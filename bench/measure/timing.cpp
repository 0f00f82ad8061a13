#include "measure/timing.h"

#include <algorithm>
#include <chrono>
#include <limits>

namespace softlane::measure {
namespace {

constexpr double kTurnSeconds = 10e-3;
constexpr double kShortestSample = 20e-6;  // far above the clock's own cost

double now() {
  using namespace std::chrono;
  return duration<double>(steady_clock::now().time_since_epoch()).count();
}

double best_of_turn(const Call& call, double seconds) {
  double best = std::numeric_limits<double>::infinity();
  const double end = now() + seconds;
  for (int repeats = 1;;) {
    const double start = now();
    for (int i = 0; i < repeats; ++i) call();
    const double stop = now();
    if (stop - start < kShortestSample) {
      repeats *= 2;
      continue;
    }
    best = std::min(best, (stop - start) / repeats);
    if (stop >= end) return best;
  }
}

}  // namespace

std::vector<double> best_seconds(const std::vector<Call>& calls, double seconds, int min_turns) {
  std::vector<double> best(calls.size(), std::numeric_limits<double>::infinity());
  const double end = now() + seconds;
  for (int turn = 0; turn < min_turns || now() < end; ++turn) {
    for (size_t i = 0; i < calls.size(); ++i) {
      best[i] = std::min(best[i], best_of_turn(calls[i], std::min(kTurnSeconds, seconds)));
    }
  }
  return best;
}

}  // namespace softlane::measure
