// softlane info: the CPU, the ISAs it has, and the one chosen.
#pragma once

namespace softlane::cli {

void run_info();

}  // namespace softlane::cli
