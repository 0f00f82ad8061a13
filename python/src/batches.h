// Python arrays have any number of batch axes, and the library's tensors have one.
#pragma once

#include <functional>
#include <vector>

#include "call.h"

namespace softlane::python {

struct Batched {
  const char* name;
  Tensor* tensor;  // a field of the argument struct; may be absent
  int inner_axes;  // how many axes follow its batch axes
};

struct Batches {
  Shape shape;  // what every operand's batch axes broadcast to
  std::vector<Batched> operands;
  Tensor* callers_out = nullptr;   // the operand that must stay untouched if any call fails
  const char* one_call = nullptr;  // names an argument whose state rules out several calls
};

using Work = std::function<softlane_status(const softlane_context*)>;

// Folds the batch axes into one as far as the strides allow, and runs `work` once for each index of
// the others, with the operands set to that slice. No input is copied.
void run_folded(const Call& call, const Batches& batches, const Work& work);

// `describe` gives the Batches, and is only asked when there is something to fold.
template <typename Describe, typename Run>
void run_batches(const Call& call, Shape shape, const Describe& describe, const Run& work) {
  if (shape.size() <= 1) {
    call.run(work);
    return;
  }
  const Sizes kept(shape);  // `shape` belongs to an operand, which is about to change
  Batches batches = describe();
  batches.shape = kept.shape();
  run_folded(call, batches, work);
}

}  // namespace softlane::python
