// Which keys a query sees. A weight of 0 does not tell: it may be a small one, rounded.
#pragma once

#include "cli/files/array.h"

namespace softlane::cli {

// For a call over dense keys: an array of the weights' shape that is 0 just where a key is hidden.
Array visible_keys(softlane_attention_args args, const Context& context);

}  // namespace softlane::cli
