// What this machine can do at most: loops to time beside a kernel.
#pragma once

#include <cstddef>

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

// memcpy of `bytes`, each thread its own part. The amount counts each byte once.
Limit copy_limit(size_t bytes, int threads = 1);

}  // namespace softlane::measure
