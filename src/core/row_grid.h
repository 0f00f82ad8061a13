// Sees tensors of one shape as rows along one axis, and cuts those into tiles.
#pragma once

#include <array>
#include <initializer_list>

#include "core/row_view.h"

namespace softlane::detail {

// The other axes are merged where every tensor allows it. One of them then runs down a tile, so
// that the rows of a tile are evenly spaced, and the rest number the `sheets`.
class RowGrid {
 public:
  static constexpr int kMaxTensors = 4;

  // The first tensor's strides set the order of the rows. Any other may be absent.
  RowGrid(std::initializer_list<const Tensor*> tensors, int axis);

  [[nodiscard]] int64_t sheets() const { return sheets_; }
  [[nodiscard]] int64_t rows_per_sheet() const { return rows_.size; }
  [[nodiscard]] RowView view(int tensor, int64_t sheet) const;

 private:
  struct Axis {
    int64_t size = 1;
    std::array<int64_t, kMaxTensors> strides{};
  };

  std::array<RowView, kMaxTensors> origins_;
  std::array<Axis, SOFTLANE_MAX_RANK> outer_;  // the fastest first
  int outer_count_ = 0;
  Axis rows_;
  int64_t sheets_ = 1;
};

// Calls visit(sheet, first_row, rows) for tiles `begin` up to `end`, of at most `tile_rows` rows.
template <class Visit>
void for_each_tile(const RowGrid& grid, int64_t tile_rows, int64_t begin, int64_t end,
                   const Visit& visit) {
  const int64_t per_sheet = ceil_div(grid.rows_per_sheet(), tile_rows);
  int64_t sheet = begin / per_sheet;
  int64_t row = begin % per_sheet * tile_rows;
  for (int64_t tile = begin; tile < end; ++tile) {
    const int64_t left = grid.rows_per_sheet() - row;
    visit(sheet, row, left < tile_rows ? left : tile_rows);
    row += tile_rows;
    if (left <= tile_rows) {
      ++sheet;
      row = 0;
    }
  }
}

inline int64_t tile_count(const RowGrid& grid, int64_t tile_rows) {
  return grid.sheets() * ceil_div(grid.rows_per_sheet(), tile_rows);
}

}  // namespace softlane::detail
