#include "mask_tiles.h"

#include <bit>

#include "softlane/attention.h"

namespace softlane::ggml {

softlane_status MaskTiles::find(const Tensor* source, const softlane_tensor& mask,
                                const softlane_context& context, softlane_tensor& tiles) {
  const int64_t queries = mask.shape[2], keys = mask.shape[3];
  for (size_t i = 0; i < known_; ++i) {
    const Entry& entry = entries_[i];
    if (entry.source == source && entry.queries == queries && entry.keys == keys) {
      tiles = entry.tiles;
      return SOFTLANE_OK;
    }
  }
  if (known_ == entries_.size()) entries_.emplace_back();
  Entry& entry = entries_[known_++];
  const int64_t shape[] = {mask.shape[0], mask.shape[1],
                           (queries + SOFTLANE_TILE_QUERIES - 1) / SOFTLANE_TILE_QUERIES,
                           (keys + SOFTLANE_TILE_KEYS - 1) / SOFTLANE_TILE_KEYS};
  const size_t count = shape[0] * shape[1] * shape[2] * shape[3];
  if (count > entry.memory.size()) entry.memory.resize(std::bit_ceil(count));
  entry.source = source;
  entry.queries = queries;
  entry.keys = keys;
  tiles = entry.tiles = softlane_dense(entry.memory.data(), SOFTLANE_I8, 4, shape);
  const softlane_mask_tiles_args args{.struct_size = sizeof args, .mask = mask, .tiles = tiles};
  return softlane_mask_tiles(&args, &context);
}

}  // namespace softlane::ggml
