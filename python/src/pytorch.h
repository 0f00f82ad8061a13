// PyTorch's tensors and threads, found at run time: the extension is built without PyTorch.
#pragma once

#include <optional>

#include "binding.h"

namespace softlane::python {

// Never imports PyTorch: a program that has not done so holds no tensors.
bool is_torch_tensor(nb::handle value);

// A shortcut past a DLPack capsule, for an ordinary tensor and a PyTorch that offers one; else
// nothing, and `to_read` in softlane/_tensors.py decides.
std::optional<Tensor> view_plain_torch_tensor(nb::handle tensor);

// The function of that name in softlane/_tensors.py.
nb::object torch_helper(const char* name);

// Makes a call run on the threads of PyTorch's own operators. They spin for a while after each
// operator, so a second pool would have to fight them for the cores.
void use_torch_threads(softlane_context& context);

}  // namespace softlane::python
