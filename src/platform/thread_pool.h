// The threads that a call uses when the caller brings none.
#pragma once

#include "softlane/base.h"

namespace softlane::detail {

// A softlane_parallel_for that cannot fail. The calling thread takes part. All callers share the
// helper threads, which number one less than the largest `count` so far.
void run_on_default_pool(softlane_task task, void* task_data, size_t count);

}  // namespace softlane::detail
