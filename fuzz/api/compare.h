// For trials whose values are about standard normal. One tolerance that is far below any wrong
// element serves them all; each operation's own tests hold it to its exact bound.
#pragma once

#include "spoil.h"
#include "support/attention_case.h"

namespace softlane::test {

int64_t any_size(Random& random);

// Of any float type and strides.
Array any_input(const Shape& shape, Random& random, double deviation = 1);
Array any_output(const Shape& shape, Random& random);

// Checks the call against the reference, then perhaps makes it again with faults.
void compare(const ErasedCall& call, Random& random, Context context);

}  // namespace softlane::test
