// Which ISA a call runs on, and the way from an ISA to its kernels.
#pragma once

#include <span>

#include "softlane/base.h"

namespace softlane::detail {

using Isa = softlane_isa;

// The SIMD ISAs that are compiled in and that this CPU runs, best first.
std::span<const Isa> available_isas();

// These throw, listing the available ISAs, unless the result can run here.
Isa resolve_isa(Isa requested);
Isa isa_from_name(const char* argument, const char* name);

// Each operation declares a table of function pointers, and its kernel file defines this for the
// ISA that it is being compiled for: see SOFTLANE_EXPORT_KERNELS.
template <class Table, Isa isa>
const Table& compiled_kernels();

}  // namespace softlane::detail
