// ggml's SOFT_MAX, for graphs without flash attention.
#pragma once

#include "node.h"

namespace softlane::ggml {

Refusal check_softmax(const Host& host, const Tensor& node);

softlane_status run_softmax(const Host& host, const Tensor& node, const softlane_context& context,
                            Workspace& workspace);

}  // namespace softlane::ggml
