// Which ISA a call runs on.
#pragma once

#include "dispatch/isa.h"

namespace softlane::detail {

// These throw, listing the available ISAs, unless the result can run here.
Isa resolve_isa(Isa requested);
Isa isa_from_name(const char* argument, const char* name);

}  // namespace softlane::detail
