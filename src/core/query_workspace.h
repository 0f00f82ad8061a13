#pragma once

#include "core/entry.h"

namespace softlane::detail {

// The body of a `_workspace_size` query. check(execution) gives the problem that `arena_bytes`
// takes.
template <class ArenaBytes, class Check>
softlane_status query_workspace(const softlane_context* context, size_t* bytes,
                                const ArenaBytes& arena_bytes, const Check& check) {
  return guarded([&] {
    size_t& result = require_pointer("bytes", bytes);
    const Execution execution = read_context(context);
    const auto problem = check(execution);
    result = execution.isa == SOFTLANE_ISA_REFERENCE
                 ? 0
                 : workspace_size_for(arena_bytes(problem, execution));
  });
}

}  // namespace softlane::detail
