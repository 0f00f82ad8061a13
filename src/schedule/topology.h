// The machine as the scheduler sees it. These may change a schedule, never a result.
#pragma once

#include <cstdint>

namespace softlane::detail {

// Throws if SOFTLANE_NUM_THREADS is not a valid count.
int default_threads();

// One core's share, in bytes.
struct CacheSizes {
  int64_t l1;
  int64_t l2;
};
CacheSizes cache_sizes();

}  // namespace softlane::detail
