// What this machine can do at most: loops to time beside a kernel.
#pragma once

#include <cstddef>
#include <optional>

#include "measure/timing.h"
#include "softlane/softlane.hpp"

namespace softlane::measure {

// One call of `run` does `amount` floating-point operations, or handles that many bytes.
struct Limit {
  Call run;
  double amount = 0;
};

// Independent multiply-adds in registers, on each of `threads`. Without FMA, a multiply and an add.
Limit fma_limit(Isa isa, int threads = 1);

// Reads a buffer of `bytes` with the CPU's widest vectors, each thread its own part. The number of
// streams and the prefetch distance are the best of several, tried on this buffer.
Limit read_limit(size_t bytes, int threads = 1);

// The same for memory of the caller's. Each call reads the `bytes` at next(), a cache line's start.
Limit read_limit(const std::function<const void*()>& next, size_t bytes, int threads);

// memcpy of `bytes`, each thread its own part. The amount counts each byte once.
Limit copy_limit(size_t bytes, int threads = 1);

enum class Bound {
  kFma,   // `amount` is floating-point operations, beside the ISA's FMA peak
  kRead,  // bytes, beside reading a buffer of that size
  kCopy,  // bytes, beside a memcpy of that size
};

// A call, and the limit to time it beside.
struct Rate {
  Call run;
  Bound bound = Bound::kFma;
  double amount = 0;
  double target_share = 0;     // optional
  int threads = 1;             // for the limit
  std::optional<Limit> limit;  // in place of the bound's usual loop
};

struct RateFigures {
  double seconds;
  double per_second;  // of the amount
  double limit_per_second;

  [[nodiscard]] double share() const { return per_second / limit_per_second; }
};

// Times the call and its limit in turns, for `seconds` in all.
RateFigures time_rate(const Rate& rate, Isa isa, double seconds);

}  // namespace softlane::measure
