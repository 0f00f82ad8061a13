#pragma once

#include <cstdlib>
#include <iterator>

#include "dispatch/isa.h"

namespace softlane::detail {

template <class Table, Isa isa, size_t index = 0>
const Table& best_kernels(Features features) {
  if constexpr (requires { requires index < std::size(Table::kExtensions); }) {
    constexpr Extension kExtension = Table::kExtensions[index];
    if constexpr (kExtension.isa == isa) {
      if (includes(features, kExtension.extra))
        return compiled_kernels<Table, isa, kExtension.extra>();
    }
    return best_kernels<Table, isa, index + 1>(features);
  } else {
    return compiled_kernels<Table, isa>();
  }
}

template <class Table, Isa first, Isa... others>
const Table& kernels_among(Isa isa, Features features) {
  if (isa == first) return best_kernels<Table, first>(features);
  if constexpr (sizeof...(others) > 0) return kernels_among<Table, others...>(isa, features);
  std::abort();  // resolve_isa lets no other through
}

// An operation's kernels for a SIMD ISA that is available. The build lists the ISAs, best first.
template <class Table>
const Table& kernels_for(Isa isa) {
  return kernels_among<Table, SOFTLANE_COMPILED_ISAS>(isa, cpu_features());
}

}  // namespace softlane::detail
