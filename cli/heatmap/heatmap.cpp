#include "cli/heatmap/heatmap.h"

#include <algorithm>
#include <cmath>

#include "cli/check/visibility.h"
#include "cli/files/failure.h"

namespace softlane::cli {
namespace {

constexpr int64_t kMostPanels = 256;
constexpr int64_t kMostCells = 65536;
constexpr int64_t kMostCellsPerSide = 80;

Heatmap empty_heatmap(const softlane_attention_args& args) {
  Heatmap map{.batch = from_end(args.q, 3),
              .heads = from_end(args.q, 2),
              .queries = from_end(args.q, 1),
              .keys = from_end(args.k, 1)};
  if (map.panels() == 0 || map.queries == 0 || map.keys == 0) {
    fail("--heatmap: there are no weights to draw");
  }
  if (map.panels() > kMostPanels) {
    fail("--heatmap: would need ", map.panels(), " panels, and draws at most ", kMostPanels);
  }
  const auto side =
      std::min(static_cast<int64_t>(std::sqrt(kMostCells / map.panels())), kMostCellsPerSide);
  map.queries_per_cell = (map.queries + side - 1) / side;
  map.keys_per_cell = (map.keys + side - 1) / side;
  map.cells.assign(map.panels() * map.rows() * map.columns(), Heatmap::kHidden);
  return map;
}

// Adds `weights`, whose first row is that of query `first`.
void pool(const Array& weights, const Array& visible, int64_t first, Heatmap& map) {
  const int64_t count = weights.from_end(1);
  for (int64_t row = 0; row < map.panels() * count; ++row) {
    float* cells =
        &map.cells[map.index(row / count, (first + row % count) / map.queries_per_cell, 0)];
    for (int64_t key = 0, i = row * map.keys; key < map.keys; ++key, ++i) {
      if (visible[i] == 0) continue;
      const auto weight = static_cast<float>(weights[i]);
      float& cell = cells[key / map.keys_per_cell];
      if (weight > cell || std::isnan(weight)) cell = weight;
    }
  }
}

}  // namespace

Heatmap pool_weights(const softlane_attention_args& args, const Context& context,
                     int64_t weights_at_once) {
  const Array key_lengths = Array::copy_of(args.key_lengths);
  Heatmap map = empty_heatmap(args);
  const int64_t step = std::max<int64_t>(weights_at_once / (map.panels() * map.keys), 1);
  for (int64_t first = 0; first < map.queries; first += step) {
    const int64_t end = std::min(first + step, map.queries);
    softlane_attention_args part = args;
    part.q = slice(args.q, 1, first, end);
    if (from_end(args.mask, 1) > 1) part.mask = slice(args.mask, 1, first, end);

    // The queries keep the positions that they have in the whole call.
    Array offsets({key_lengths ? key_lengths.size() : 1}, SOFTLANE_I64);
    for (int64_t b = 0; b < offsets.size(); ++b) {
      const int64_t keys = key_lengths ? static_cast<int64_t>(key_lengths[b]) : map.keys;
      const bool top_left = args.causal == SOFTLANE_CAUSAL_TOP_LEFT;
      offsets.set(b, static_cast<double>(first + (top_left ? 0 : keys - map.queries)));
    }
    if (args.causal != SOFTLANE_NOT_CAUSAL) part.causal = SOFTLANE_CAUSAL;
    part.query_offsets = offsets;

    const Array visible = visible_keys(part, context);
    const Array weights(visible.shape());
    const Array out(with_last(shape_of(part.q), from_end(args.v, 0)));
    part.out = out;
    part.lse = {};
    part.weights = weights;
    attention(part, context);
    pool(weights, visible, first, map);
  }
  return map;
}

}  // namespace softlane::cli
