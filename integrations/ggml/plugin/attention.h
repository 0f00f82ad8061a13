// ggml's FLASH_ATTN_EXT.
#pragma once

#include <vector>

#include "mask_tiles.h"
#include "node.h"

namespace softlane::ggml {

// What a backend keeps from one node to the next.
struct AttentionMemory {
  MaskTiles mask_tiles;
  std::vector<float> slopes;
};

const Tensor* mask_of_attention(const Tensor& node);

Refusal check_attention(const Host& host, const Tensor& node);

softlane_status run_attention(const Host& host, const Tensor& node, const softlane_context& context,
                              Workspace& workspace, AttentionMemory& memory);

}  // namespace softlane::ggml
