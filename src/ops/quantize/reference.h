#pragma once

#include "ops/quantize/kernels.h"

namespace softlane::detail::reference {

extern const QuantizeKernels kQuantizeKernels;

}  // namespace softlane::detail::reference
