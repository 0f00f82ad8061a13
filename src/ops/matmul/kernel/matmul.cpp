// One block of a matrix product. A depth block of a's rows is copied once and stays in L2, while
// each panel of b stays in L1 for all of those rows.
#include "ops/matmul/kernels.h"

#include "ops/matmul/kernel/few_rows.h"
#include "ops/matmul/kernel/operands.h"
#include "ops/matmul/kernel/panel_tiles.h"

SOFTLANE_BEGIN_ISA
namespace {

constexpr int64_t kStripColumns = kMatmulTuning.strip_columns;
static_assert(kStripColumns % kPanelColumns == 0);

// Brings up to kStripColumns columns of an unpacked b into f32 panels.
void pack_strip(const Tensor& b, Depth depth, int64_t first, int64_t columns, float* strip) {
  assert(columns <= kStripColumns);
  int64_t done = 0;
  if (b.strides[1] == 1) {
    done = columns - columns % kPanelColumns;
    with_float_type(b.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      const int64_t stride = b.strides[0];
      const T* from = static_cast<const T*>(b.data) + depth.first * stride + first;
      for (int64_t row = 0; row < depth.count; ++row, from += stride) {
        for (int64_t c = 0; c < done; c += kPanelColumns) {
          // Rows are too far apart for the hardware to guess the next.
          __builtin_prefetch(from + kMatmulTuning.row_lead * stride + c + kPanelColumns - 1);
          float* to = strip + c * depth.count + row * kPanelColumns;
          SOFTLANE_UNROLLED
          for (int i = 0; i < kPanelColumns; i += kLanes) store(load(from + c + i), to + i);
        }
        __builtin_prefetch(from + kMatmulTuning.row_lead * stride);
      }
    });
  }
  for (; done < columns; done += kPanelColumns) {
    const int64_t some = std::min(kPanelColumns, columns - done);
    float* panel = strip + done * depth.count;
    if (some < kPanelColumns) std::fill_n(panel, depth.count * kPanelColumns, 0.0F);
    read_block({address(b, offset_of(b, depth.first, first + done)), b.dtype, depth.count, some,
                b.strides[0], b.strides[1]},
               panel, kPanelColumns);
  }
}

// Panels that follow each other in memory.
struct Panels {
  const std::byte* data;
  DType dtype;
  int64_t count;
  bool from_memory;  // they, and those behind them, are not in the near caches yet
};

// to = from + a panels, for all rows of the copy of a.
void multiply_panels(const float* a, int64_t rows, int64_t depth, const Panels& panels, Sums from,
                     Sums to) {
  // Tiles of nearly equal height: a last one of a row or two would wait on its own sums.
  const int64_t tiles = ceil_div(rows, kTileRows);
  const int64_t height = rows / tiles;
  const int64_t taller = rows % tiles;
  const TileChoice* choices = kBlockTiles.data();
  if (rows <= kStreamRows) {
    choices = with_float_type(panels.dtype, []<class T>(T) { return kStreamTiles<T>.data(); });
  }
  const int64_t row_bytes = kPanelColumns * element_size(panels.dtype);
  const int64_t panel_bytes = depth * row_bytes;
  const int widest = choices[height - 1].panels;
  const int64_t spacing = panels.count / widest;
  // While the tiles share a panel, each fetches its part of the next. A lone tile looks less far.
  const int64_t lead = !panels.from_memory ? 0
                       : tiles > 1         ? panel_bytes
                                           : kMatmulTuning.panel_lead_bytes;
  const int64_t ahead_step = panels.from_memory ? ceil_div(row_bytes, tiles) : 0;

  const auto run_tiles = [&](int64_t panel, auto TileChoice::*width) {
    const std::byte* b = panels.data + panel * panel_bytes;
    TileArgs args{.a = a,
                  .b = b,
                  .depth = depth,
                  .spacing = spacing,
                  .from = from.data + panel * kPanelColumns,
                  .from_row = from.row_stride,
                  .to = to.data + panel * kPanelColumns,
                  .to_row = to.row_stride,
                  .ahead = b + lead,
                  .ahead_step = ahead_step};
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t tile_rows = height + (tile < taller ? 1 : 0);
      (choices[tile_rows - 1].*width)(args);
      args.a += tile_rows * kCopyRowStride;
      args.from += tile_rows * args.from_row;
      args.to += tile_rows * args.to_row;
      args.ahead += depth * ahead_step;
    }
  };
  for (int64_t panel = 0; panel < spacing; ++panel) run_tiles(panel, &TileChoice::wide);
  for (int64_t panel = spacing * widest; panel < panels.count; ++panel) {
    run_tiles(panel, &TileChoice::narrow);
  }
}

// Adds one depth block's products to `sums`, for `columns` of the block's columns from `column` on.
void multiply_columns(const MatmulProblem& problem, const MatmulBlock& block,
                      const MatmulScratch& scratch, Depth depth, int64_t column, int64_t columns,
                      Sums sums) {
  const Tensor& b = problem.b;
  const bool in_place =
      problem.b_is_packed && (b.dtype == SOFTLANE_F32 || block.rows <= kStreamRows);
  const int64_t step = in_place ? columns : kStripColumns;
  for (int64_t done = 0; done < columns; done += step) {
    const int64_t first = block.first_column + column + done;
    const int64_t some = std::min(step, columns - done);
    Panels panels{reinterpret_cast<const std::byte*>(scratch.strip), SOFTLANE_F32,
                  ceil_div(some, kPanelColumns), false};
    if (problem.b_is_packed) {
      const std::byte* packed =
          address(b, packed_offset(problem.inner(), problem.columns(), depth.first, first));
      if (in_place) {
        panels = {packed, b.dtype, panels.count, true};
      } else {
        read_floats(packed, b.dtype, 1, scratch.strip, panels.count * kPanelColumns * depth.count);
      }
    } else {
      pack_strip(b, depth, first, some, scratch.strip);
    }
    const Sums to{sums.data + done, sums.row_stride};
    const Sums from = depth.first == 0 ? Sums{scratch.bias + column + done, 0} : to;
    multiply_panels(scratch.a, block.rows, depth.count, panels, from, to);
  }
}

void multiply(const MatmulProblem& problem, const MatmulBlock& block,
              const MatmulScratch& scratch) {
  assert(is_valid(problem, block));
  const Tensor& out = problem.out;
  copy_bias(problem.bias, block, scratch.bias);
  if (problem.inner() == 0) {
    write_out(out, block, 0, {scratch.bias, 0});
    return;
  }
  // Whole panels gather their sums in `out` if they can. The rest are staged in scratch.
  const int64_t direct = sums_in_out(problem) ? block.columns - block.columns % kPanelColumns : 0;
  const Sums staged{scratch.sums, round_up(block.columns - direct, kPanelColumns)};
  for (int64_t first = 0; first < problem.inner(); first += kDepthBlock) {
    const Depth depth{first, std::min(kDepthBlock, problem.inner() - first)};
    copy_a(problem.a, block, depth, scratch.a);
    if (direct > 0) {
      float* corner =
          static_cast<float*>(out.data) + offset_of(out, block.first_row, block.first_column);
      multiply_columns(problem, block, scratch, depth, 0, direct, {corner, out.strides[0]});
    }
    multiply_columns(problem, block, scratch, depth, direct, block.columns - direct, staged);
  }
  if (direct < block.columns) write_out(out, block, direct, staged);
}

}  // namespace

constexpr MatmulKernels kMatmulKernels{multiply, sweep_rows, sweep_columns};

SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(MatmulKernels, kMatmulKernels)
