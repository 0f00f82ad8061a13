// The families of CPUs that have their own tables of block sizes and thresholds.
#pragma once

#include "softlane/base.h"

namespace softlane::detail {

template <class Table>
struct PerFamily {
  Table generic;  // sse4 and portable
  Table avx2;
  Table avx512;
  Table neon;

  // A kernel asks at compile time with SOFTLANE_THIS_ISA, and a schedule with `execution.isa`.
  [[nodiscard]] constexpr const Table& of(softlane_isa isa) const {
    switch (isa) {
      case SOFTLANE_ISA_AVX2:
        return avx2;
      case SOFTLANE_ISA_AVX512:
        return avx512;
      case SOFTLANE_ISA_NEON:
        return neon;
      default:
        return generic;
    }
  }
};

}  // namespace softlane::detail
