#include "cli/commands/info.h"

#include <iostream>

#include "softlane/softlane.hpp"

namespace softlane::cli {

void run_info() {
  // Asked first, so that a bad environment variable gives its error and nothing else.
  const Isa chosen = default_isa();
  const int32_t threads = default_threads();

  std::cout << "version: " << softlane_version() << "\ncpu:     " << softlane_cpu_name()
            << "\nisas:   ";
  for (const Isa isa : available_isas()) std::cout << ' ' << softlane_isa_name(isa);
  std::cout << "\nchosen:  " << softlane_isa_name(chosen) << "\nthreads: " << threads << '\n';
}

}  // namespace softlane::cli
