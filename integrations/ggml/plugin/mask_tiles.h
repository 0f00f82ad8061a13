// Which tiles of each mask are hidden or unmasked. All layers of a kind share one mask, so it is
// read once in each run of a graph.
#pragma once

#include <cstdint>
#include <vector>

#include "abi.h"
#include "softlane/base.h"

namespace softlane::ggml {

class MaskTiles {
 public:
  // Call it when a mask's contents may have changed. The memory stays.
  void forget() { known_ = 0; }

  // `mask` is the part of `source` that attention reads.
  softlane_status find(const Tensor* source, const softlane_tensor& mask,
                       const softlane_context& context, softlane_tensor& tiles);

 private:
  struct Entry {
    const Tensor* source;
    int64_t queries;
    int64_t keys;
    softlane_tensor tiles;
    std::vector<int8_t> memory;
  };
  std::vector<Entry> entries_;
  size_t known_ = 0;
};

}  // namespace softlane::ggml
