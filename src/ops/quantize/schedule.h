// Runs the conversion kernels over whole tensors, on the call's ISA and threads.
#pragma once

#include "core/execution.h"
#include "ops/quantize/kernels.h"

namespace softlane::detail {

const QuantizeKernels& quantize_kernels(const Execution& execution);

// Fails, and names the element, if `x` has a finite one that is too large for `dtype`.
void check_fits(const char* name, const Tensor& x, DType dtype, const Execution& execution);

// The two have one shape, and `x` has passed check_fits.
void convert_tensor(const Tensor& x, const Tensor& out, const Execution& execution);

}  // namespace softlane::detail
