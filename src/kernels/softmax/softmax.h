// The softmax kernels. Each takes a tile of rows through three passes: the largest score, the
// exponentials and their sum, and the division by that sum.
//
// Every layout adds a row's terms in this order, so all give the same bits. Term i goes to lane
// i % 16. A lane adds its four terms of a step in turn, then the four steps of a run in turn, then
// the runs of a block with compensation. Lanes l and l + 8 are then added, then l + 4, l + 2 and
// l + 1, and the blocks in turn, in f64. Adding zeros changes nothing, so neither does padding.
#pragma once

#include <cstdint>

#include "common/row_view.h"
#include "common/softmax_problem.h"

namespace softlane::detail {

inline constexpr int kSoftmaxSumLanes = 16;
inline constexpr int kSoftmaxStep = 64;
inline constexpr int kSoftmaxRun = 256;
inline constexpr int64_t kSoftmaxBlock = 4096;
inline constexpr int kSoftmaxMaxTileRows = 64;

// The same block of up to `across_rows` rows, or `kSoftmaxMaxTileRows` if they are not across.
struct SoftmaxTile {
  RowView x;
  RowView mask;  // optional
  RowView out;
  int64_t rows;
  int64_t width;
  bool across;  // each row has a lane, instead of running along the vectors
  SoftmaxOptions options;

  [[nodiscard]] SoftmaxTile part(int64_t row, int64_t part_rows, int64_t column,
                                 int64_t part_width) const {
    return {x.from(row, column),
            mask.from(row, column),
            out.from(row, column),
            part_rows,
            part_width,
            across,
            options};
  }
  // Then `find_maxima` and `finish` take any number of its blocks at once.
  [[nodiscard]] bool needs_no_scratch() const {
    const int64_t rest = width % kSoftmaxBlock;
    return !across && !mask.present() && x.is_plain() && out.is_plain() &&
           (rest == 0 || rest >= kSoftmaxSumLanes);
  }
  [[nodiscard]] SoftmaxTile from_out() const {
    return {out, {}, out, rows, width, across, options};
  }
  [[nodiscard]] SoftmaxTile row(int64_t number) const {
    SoftmaxTile alone = part(number, 1, 0, width);
    alone.across = false;
    return alone;
  }
};

// Each holds the tile's rows (`across_rows` if across), their width rounded up to kSoftmaxSumLanes.
struct SoftmaxScratch {
  float* values;
  float* mask;  // only with a mask
};

// What is taken from each row's scores. f32 cannot serve every row: see `needs_f64`. Such a row
// goes to the kernels alone and not across.
struct SoftmaxShifts {
  const float* of_rows;  // kSoftmaxMaxTileRows of them; null for a row that needs f64
  double of_f64_row;
};

struct SoftmaxKernels {
  int lanes;
  int across_rows;

  // All three passes, for rows of one block.
  void (*whole)(const SoftmaxTile&, const SoftmaxScratch&);

  // The passes one by one, for longer rows. Each array has room for kSoftmaxMaxTileRows.
  // `find_maxima` returns whether it left x, masked, in `out`, for `sum` to start from.
  bool (*find_maxima)(const SoftmaxTile&, const SoftmaxScratch&, float* maxima);
  bool (*needs_f64)(const SoftmaxTile&, const float* maxima);
  double (*find_f64_maximum)(const SoftmaxTile&, const SoftmaxScratch&);
  void (*sum)(const SoftmaxTile&, const SoftmaxScratch&, const SoftmaxShifts&, float* sums);
  void (*finish)(const SoftmaxTile&, const SoftmaxScratch&, const SoftmaxShifts&,
                 const float* sums);
};

}  // namespace softlane::detail
