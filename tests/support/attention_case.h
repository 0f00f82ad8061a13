// Runs an AttentionCase in a test, and compares the results.
#pragma once

#include "harness/attention_case.h"
#include "support/array.h"

namespace softlane::test {

using harness::AttentionCase;
using harness::AttentionResult;
using harness::AttentionSizes;
using harness::kInf;
using harness::kNaN;

// The names and values that tell one case from another, for a failure's message.
std::string describe(const AttentionCase& c);

// `context` with a workspace of just `bytes`, full of `garbage`, that ends at a guard page.
struct TightContext {
  TightContext(Context base, size_t bytes, int garbage = -1);
  Array memory;
  Context context;
};

// Runs the case in a TightContext.
void attend_into(const AttentionResult& result, const AttentionCase& c, Context context);
AttentionResult attend(const AttentionCase& c, Context context);

// Compares the outputs that both have.
testing::AssertionResult same_bits(const AttentionResult& actual, const AttentionResult& expected);

// A caller's pool of `threads` that has only this thread, and runs the last task first.
Context backwards_pool(Isa isa, int32_t threads);

}  // namespace softlane::test
