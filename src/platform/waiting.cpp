#include "platform/waiting.h"

#include <algorithm>
#include <thread>

namespace softlane::detail {

void Backoff::pause() const {
  // Linux may add 50 microseconds to any sleep.
  constexpr std::chrono::nanoseconds kShortestSleep = std::chrono::microseconds(50);
  constexpr std::chrono::nanoseconds kLongestSleep = std::chrono::milliseconds(10);
  const std::chrono::nanoseconds share = (std::chrono::steady_clock::now() - start_) / 32;
  if (share < kShortestSleep) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min(share, kLongestSleep));
  }
}

}  // namespace softlane::detail
