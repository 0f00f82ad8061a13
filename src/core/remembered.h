// A number, not negative, that is worked out once.
#pragma once

#include <atomic>
#include <cstdint>

namespace softlane::detail {

// Threads that race here all compute, and the first answer stands. A local static would take a
// lock, which a child forked at that moment could never get.
class Remembered {
 public:
  int64_t get(int64_t (*compute)()) {
    if (int64_t unknown = kUnknown; value_ == kUnknown) {
      value_.compare_exchange_strong(unknown, compute());
    }
    return value_;
  }

 private:
  static constexpr int64_t kUnknown = -1;
  std::atomic<int64_t> value_{kUnknown};
};

}  // namespace softlane::detail
