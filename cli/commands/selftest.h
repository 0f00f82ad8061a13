// softlane selftest: every kernel on every ISA of this CPU, against the reference.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace softlane::cli {

struct SelftestOptions {
  std::optional<uint64_t> seed;
  std::string isa;  // by default, all
  int32_t threads = 0;
  bool digests = false;  // only list the digests of one ISA
};

void run_selftest(const SelftestOptions& options);

}  // namespace softlane::cli
