// What the attention benchmarks share.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>

#include "harness.h"

namespace softlane::bench {

// The call as a runtime makes it: with a workspace that it keeps.
inline Call attend(const AttentionProblem& problem, Isa isa, int32_t threads = 1) {
  Context context{.isa = isa, .threads = threads};
  const auto bytes = static_cast<int64_t>(attention_workspace_size(problem.args, context));
  const Buffer workspace({bytes}, SOFTLANE_I8);
  context.workspace = workspace.data<void>();
  context.workspace_size = workspace.bytes();
  return [problem, context, workspace] { attention(problem.args, context); };
}

inline bool is_one_of(const std::string& name, std::initializer_list<const char*> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace softlane::bench
