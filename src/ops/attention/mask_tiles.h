// Finding the tiles of a dense mask that attention can skip, or take as if there were no mask.
#pragma once

#include "core/execution.h"
#include "ops/attention/problem.h"

namespace softlane::detail {

// The tiles that an attention call finds for itself, where several heads would each read the same
// rows of its mask. They grow taller as needed to keep their number bounded.
class OwnTiles {
 public:
  OwnTiles(const AttentionProblem& problem, const Execution& execution);

  // 0 if the call does without.
  [[nodiscard]] int64_t count() const { return count_; }

  // Writes them to `memory`, and returns the problem with them.
  [[nodiscard]] AttentionProblem add_to(AttentionProblem problem, const Execution& execution,
                                        uint8_t* memory) const;

 private:
  int64_t count_ = 0;
  int shift_;
};

}  // namespace softlane::detail
