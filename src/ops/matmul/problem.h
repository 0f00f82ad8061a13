// A checked matrix product, and the layout of a packed matrix.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/tensor.h"

namespace softlane::detail {

inline constexpr int64_t kDepthBlock = 256;
inline constexpr int64_t kPanelColumns = 16;

// A packed matrix is [depth block][panel][row of the block][column of the panel], with zeros past
// its last column. It is the same for every ISA, and a product reads it from start to end.
constexpr int64_t packed_offset(int64_t inner, int64_t columns, int64_t row, int64_t column) {
  const int64_t block = row - row % kDepthBlock;
  const int64_t panel = column - column % kPanelColumns;
  return block * round_up(columns, kPanelColumns) + panel * std::min(kDepthBlock, inner - block) +
         (row - block) * kPanelColumns + (column - panel);
}

struct MatmulProblem {
  Tensor a;     // [..., inner]
  Tensor b;     // [inner, columns]; when packed, its strides mean nothing
  Tensor bias;  // optional
  Tensor out;   // [..., columns]
  bool b_is_packed;

  [[nodiscard]] int64_t inner() const { return b.shape[0]; }
  [[nodiscard]] int64_t columns() const { return b.shape[1]; }
  [[nodiscard]] int64_t offset_in_b(int64_t row, int64_t column) const {
    return b_is_packed ? packed_offset(inner(), columns(), row, column) : offset_of(b, row, column);
  }
};

}  // namespace softlane::detail
