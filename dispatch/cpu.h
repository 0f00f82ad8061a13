// What this CPU is, and what it can run.
#pragma once

#include "softlane/base.h"

namespace softlane::detail {

bool cpu_runs(softlane_isa isa);
const char* cpu_name();

}  // namespace softlane::detail
