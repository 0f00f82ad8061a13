// Waiting for other threads while staying free to do something else now and then.
#pragma once

#include <chrono>

namespace softlane::detail {

class Backoff {
 public:
  // Gives up the CPU for a small share of the time waited so far, and never for long.
  void pause() const;

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace softlane::detail
