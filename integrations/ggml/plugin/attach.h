// Puts softlane between ggml's CPU device and the backends that it makes from now on.
//
// A device of our own would be the usual way in. But llama.cpp turns flash attention off when it
// lands on another device than its layer, and cuts the graph twice in each layer.
#pragma once

#include "host.h"

namespace softlane::ggml {

// Returns whether softlane serves `device`, and says why if it is a CPU that softlane cannot serve.
// It may be called again, from any thread. A null `device` stands for a ggml with no CPU device.
bool attach(const Functions& functions, Device* device);

}  // namespace softlane::ggml
