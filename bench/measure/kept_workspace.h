#pragma once

#include "measure/buffer.h"

namespace softlane::measure {

// A context as a runtime keeps it, with a workspace for the call. Copies share that memory.
struct KeptWorkspace {
  template <class Args>
  KeptWorkspace(size_t (*workspace_size)(Args, Context), const Args& args, Isa isa,
                int32_t threads = 1)
      : context{.isa = isa, .threads = threads},
        memory({static_cast<int64_t>(workspace_size(args, context))}, SOFTLANE_I8) {
    context.workspace = memory.data<void>();
    context.workspace_size = memory.bytes();
  }

  Context context;
  Buffer memory;
};

}  // namespace softlane::measure
