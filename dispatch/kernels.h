#pragma once

#include "core/error.h"
#include "dispatch/isa.h"

namespace softlane::detail {

// An operation's kernels for a resolved SIMD ISA.
template <class Table>
const Table& kernels_for(Isa isa) {
  switch (isa) {
#ifdef SOFTLANE_HAS_AVX512
    case SOFTLANE_ISA_AVX512:
      return compiled_kernels<Table, SOFTLANE_ISA_AVX512>();
#endif
#ifdef SOFTLANE_HAS_AVX2
    case SOFTLANE_ISA_AVX2:
      return compiled_kernels<Table, SOFTLANE_ISA_AVX2>();
#endif
#ifdef SOFTLANE_HAS_SSE4
    case SOFTLANE_ISA_SSE4:
      return compiled_kernels<Table, SOFTLANE_ISA_SSE4>();
#endif
#ifdef SOFTLANE_HAS_NEON
    case SOFTLANE_ISA_NEON:
      return compiled_kernels<Table, SOFTLANE_ISA_NEON>();
#endif
#ifdef SOFTLANE_HAS_PORTABLE
    case SOFTLANE_ISA_PORTABLE:
      return compiled_kernels<Table, SOFTLANE_ISA_PORTABLE>();
#endif
    default:
      fail_with(SOFTLANE_INTERNAL_ERROR, "isa", "no kernels for ", softlane_isa_name(isa));
  }
}

}  // namespace softlane::detail
