// Attention weights, pooled to a size that can be drawn.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/files/array.h"
#include "cli/files/tokens.h"

namespace softlane::cli {

struct Heatmap {
  // A cell in which no query sees any key. Others hold their largest weight, or NaN.
  static constexpr float kHidden = -1;

  int64_t batch = 1;
  int64_t heads = 1;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t queries_per_cell = 1;
  int64_t keys_per_cell = 1;
  std::vector<float> cells;  // [panels, rows, columns]
  Tokens query_tokens;       // optional
  Tokens key_tokens;         // optional

  [[nodiscard]] int64_t panels() const { return batch * heads; }
  [[nodiscard]] int64_t rows() const { return (queries + queries_per_cell - 1) / queries_per_cell; }
  [[nodiscard]] int64_t columns() const { return (keys + keys_per_cell - 1) / keys_per_cell; }
  [[nodiscard]] size_t index(int64_t panel, int64_t row, int64_t column) const {
    return (panel * rows() + row) * columns() + column;
  }
};

// The weights of the call `args` over dense keys, whose outputs are left alone. They are computed
// a few queries at a time, so memory does not grow with queries times keys.
Heatmap pool_weights(const softlane_attention_args& args, const Context& context,
                     int64_t weights_at_once = int64_t{1} << 22);

}  // namespace softlane::cli
