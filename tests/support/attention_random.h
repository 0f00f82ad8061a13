// Random plain attention cases: any mix of options and types, at sizes around the kernels' edges.
#pragma once

#include "support/attention_case.h"

namespace softlane::test {

struct CaseLimits {
  int64_t work = 4'000'000;  // about the nanoseconds that the model takes
  bool int8 = true;
};

AttentionCase random_case(Random& random, CaseLimits limits = {});

// Calls check(c, random) for `count` seeds from `first` on, until a test has failed.
void for_random_cases(uint64_t first, int count,
                      const std::function<void(AttentionCase&, Random&)>& check,
                      CaseLimits limits = {});

// Fills the keys, values and scales that no query sees with NaN and infinities.
void poison_unseen_keys(const AttentionCase& c);

}  // namespace softlane::test
