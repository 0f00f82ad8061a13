// Of the three passes only the exponentials take long enough to hide memory's latency. So while
// they are made, the memory that the other passes will want is fetched.
#pragma once

#include <cstdint>

#include "simd/target.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

// An address, because it may run past its tensor, where a pointer may not. A prefetch cannot fault.
struct Stream {
  uintptr_t next = 0;
  intptr_t step = 0;  // the bytes of 16 elements

  HWY_INLINE void fetch() {
    __builtin_prefetch(reinterpret_cast<const void*>(next));
    next += step;
  }
};

struct Ahead {
  Stream x;
  Stream mask;

  // Keeps pace with a batch of four vectors.
  HWY_INLINE void fetch() {
    SOFTLANE_UNROLLED
    for (int i = 0; i < kLanes / 4; ++i) x.fetch();
    if (mask.step != 0) {
      SOFTLANE_UNROLLED
      for (int i = 0; i < kLanes / 4; ++i) mask.fetch();
    }
  }
};

}  // namespace softmax
SOFTLANE_END_ISA
