// Which workloads the options of `softlane bench` ask for.
#pragma once

#include <variant>
#include <vector>

#include "cli/commands/bench.h"
#include "measure/workloads.h"

namespace softlane::cli {

using Workload = std::variant<measure::AttentionWorkload, measure::SoftmaxWorkload>;

// Throws for an unknown name, or for a shape that is malformed, past a limit or too large for
// this machine's memory.
std::vector<Workload> chosen_workloads(const BenchOptions& options);

}  // namespace softlane::cli
