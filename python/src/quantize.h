// Keys and values as Python gives them: an array, or a softlane.Quantized.
#pragma once

#include "call.h"

namespace softlane::python {

Tensor read_stored(Call& call, const char* name, nb::handle value, int min_rank = 2);

}  // namespace softlane::python
