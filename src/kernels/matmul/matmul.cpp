// One block of a matrix product. A depth block of a's rows is copied once and stays in L2, while
// each panel of b stays in L1 for all of those rows.
#include "kernels/matmul/matmul.h"

#include "kernels/matmul/panel_tiles.h"
#include "kernels/simd/read_block.h"

SOFTLANE_BEGIN_ISA
namespace {

// Rows of a matrix of f32 sums, from the block's first row.
struct Sums {
  float* data;
  int64_t row_stride;
};

// The rows of b, and columns of a, in one depth block.
struct Depth {
  int64_t first;
  int64_t count;
};

void copy_a(const Tensor& a, const MatmulBlock& block, Depth depth, float* to) {
  const int last = a.rank - 1;
  const int64_t run = a.shape[last - 1];  // so many rows in turn are evenly spaced
  for (int64_t done = 0; done < block.rows;) {
    const int64_t row = block.first_row + done;
    const int64_t rows = std::min(block.rows - done, run - row % run);
    const void* from = address(a, offset_of_flat(a, last, row) + depth.first * a.strides[last]);
    read_block({from, a.dtype, rows, depth.count, a.strides[last - 1], a.strides[last]},
               to + done * kCopyRowStride, kCopyRowStride);
    done += rows;
  }
}

void copy_bias(const Tensor& bias, const MatmulBlock& block, float* to) {
  std::fill_n(to, round_up(block.columns, kPanelColumns), 0.0F);
  if (!present(bias)) return;
  read_floats(address(bias, offset_of(bias, block.first_column)), bias.dtype, bias.strides[0], to,
              block.columns);
}

// Writes the block's columns from `column` on, which `sums` starts with.
void write_out(const Tensor& out, const MatmulBlock& block, int64_t column, Sums sums) {
  const int last = out.rank - 1;
  const int64_t first = (block.first_column + column) * out.strides[last];
  for (int64_t row = 0; row < block.rows; ++row) {
    write_floats(sums.data + row * sums.row_stride,
                 address(out, offset_of_flat(out, last, block.first_row + row) + first), out.dtype,
                 out.strides[last], block.columns - column);
  }
}

// Brings up to kStripColumns columns of an unpacked b into f32 panels.
void pack_strip(const Tensor& b, Depth depth, int64_t first, int64_t columns, float* strip) {
  int64_t done = 0;
  if (b.strides[1] == 1) {
    done = columns - columns % kPanelColumns;
    with_float_type(b.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      const int64_t stride = b.strides[0];
      const T* from = static_cast<const T*>(b.data) + depth.first * stride + first;
      for (int64_t row = 0; row < depth.count; ++row, from += stride) {
        for (int64_t c = 0; c < done; c += kPanelColumns) {
          // Rows are too far apart for the hardware to guess the next.
          __builtin_prefetch(from + 12 * stride + c + kPanelColumns - 1);
          float* to = strip + c * depth.count + row * kPanelColumns;
          SOFTLANE_UNROLLED
          for (int i = 0; i < kPanelColumns; i += kLanes) store(load(from + c + i), to + i);
        }
        __builtin_prefetch(from + 12 * stride);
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
  const int64_t panel_bytes = depth * kPanelColumns * element_size(panels.dtype);
  const int widest = choices[height - 1].panels;

  for (int64_t panel = 0; panel < panels.count;) {
    const bool wide = panels.count - panel >= widest;
    const int64_t bytes = (wide ? widest : 1) * panel_bytes;
    const int64_t share = panels.from_memory ? bytes / tiles : 0;
    const std::byte* b = panels.data + panel * panel_bytes;
    const int64_t column = panel * kPanelColumns;
    TileArgs args{.a = a,
                  .b = b,
                  .depth = depth,
                  .from = from.data + column,
                  .from_row = from.row_stride,
                  .to = to.data + column,
                  .to_row = to.row_stride,
                  .ahead = reinterpret_cast<const char*>(panels.from_memory ? b + bytes : b),
                  .ahead_step = ceil_div(share, depth / 4 + (depth < 4 ? 1 : 0))};
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t tile_rows = height + (tile < taller ? 1 : 0);
      const TileChoice& choice = choices[tile_rows - 1];
      (wide ? choice.wide : choice.narrow)(args);
      args.a += tile_rows * kCopyRowStride;
      args.from += tile_rows * args.from_row;
      args.to += tile_rows * args.to_row;
      args.ahead += share;
    }
    panel += wide ? widest : 1;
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
  const Tensor& out = problem.out;
  copy_bias(problem.bias, block, scratch.bias);
  if (problem.inner() == 0) {
    write_out(out, block, 0, {scratch.bias, 0});
    return;
  }
  // Whole panels gather their sums in `out` if they can. The rest are staged in scratch.
  const int64_t direct = problem.sums_in_out() ? block.columns - block.columns % kPanelColumns : 0;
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

// Carries each chain on through `steps` rows of b. The chains are [column vector][row][lane].
template <int steps, class T>
HWY_INLINE void sweep_rows(const float* a, int64_t rows, const T* b, int64_t b_row, int64_t columns,
                           float* chain) {
  const auto advance = [&](const auto& load_row) SOFTLANE_LAMBDA {
    Vec loaded[steps];
    SOFTLANE_UNROLLED
    for (int i = 0; i < steps; ++i) loaded[i] = load_row(b + i * b_row);
    for (int64_t row = 0; row < rows; ++row, chain += kLanes) {
      Vec sum = load(chain);
      SOFTLANE_UNROLLED
      for (int i = 0; i < steps; ++i) sum = mul_add(loaded[i], a[row * kCopyRowStride + i], sum);
      store(sum, chain);
    }
  };
  for (; columns >= kLanes; columns -= kLanes, b += kLanes) {
    advance([](const T* from) SOFTLANE_LAMBDA { return load(from); });
  }
  if (columns > 0) advance([&](const T* from) SOFTLANE_LAMBDA { return load_some(from, columns); });
}

void sweep(const MatmulProblem& problem, const MatmulBlock& block, const MatmulScratch& scratch) {
  constexpr int kSteps = 8;
  const Tensor& b = problem.b;
  const int64_t width = round_up(block.columns, kLanes);
  copy_bias(problem.bias, block, scratch.bias);
  Sums sums{scratch.bias, 0};
  for (int64_t first = 0; first < problem.inner(); first += kDepthBlock) {
    const Depth depth{first, std::min(kDepthBlock, problem.inner() - first)};
    copy_a(problem.a, block, depth, scratch.a);
    std::fill_n(scratch.chain, block.rows * width, 0.0F);
    with_float_type(b.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      const int64_t stride = b.strides[0];
      const T* from = static_cast<const T*>(b.data) + first * stride + block.first_column;
      int64_t i = 0;
      for (; i + kSteps <= depth.count; i += kSteps) {
        sweep_rows<kSteps>(scratch.a + i, block.rows, from + i * stride, stride, block.columns,
                           scratch.chain);
      }
      for (; i < depth.count; ++i) {
        sweep_rows<1>(scratch.a + i, block.rows, from + i * stride, stride, block.columns,
                      scratch.chain);
      }
    });
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t c = 0; c < width; c += kLanes) {
        const Vec chain = load(scratch.chain + c * block.rows + row * kLanes);
        store(hn::Add(chain, load(sums.data + row * sums.row_stride + c)),
              scratch.sums + row * width + c);
      }
    }
    sums = {scratch.sums, width};
  }
  write_out(problem.out, block, 0, sums);
}

}  // namespace

constexpr MatmulKernels kMatmulKernels{multiply, sweep};

SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(MatmulKernels, kMatmulKernels)
