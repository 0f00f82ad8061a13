#include "schedule/topology.h"

#include <algorithm>
#include <thread>

namespace softlane::detail {

int default_threads() {
  static const int threads = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return threads;
}

CacheSizes cache_sizes() { return {32 << 10, 512 << 10}; }

}  // namespace softlane::detail
