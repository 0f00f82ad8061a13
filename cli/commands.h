// The native program's subcommands. Each fails by throwing.
#pragma once

#include <variant>

#include "cli/options.h"
#include "measure/workloads.h"
#include "softlane/softlane.hpp"

namespace softlane::cli {

void run_selftest(const Options& options);
void run_bench(const Options& options);

using Workload = std::variant<measure::AttentionWorkload, measure::SoftmaxWorkload>;

// What bench's options ask for. Throws for an unknown name, or for a shape that is malformed, past
// a limit or too large for this machine's memory.
std::vector<Workload> chosen_workloads(const Options& options);

}  // namespace softlane::cli
