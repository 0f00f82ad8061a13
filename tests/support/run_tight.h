#pragma once

#include "support/attention_case.h"

namespace softlane::test {

// Makes a call with just the workspace that it asks for: full of garbage, and against a guard page.
template <class Args>
void run_tight(void (*call)(Args, Context), size_t (*workspace_size)(Args, Context),
               const Args& args, const Context& context) {
  const TightContext tight(context, workspace_size(args, context));
  call(args, tight.context);
}

}  // namespace softlane::test
