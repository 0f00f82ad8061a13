#include "ops/matmul/schedule.h"

#include <algorithm>
#include <cstring>

#include "dispatch/kernels.h"

namespace softlane::detail {
namespace {

// A depth block of so many rows takes under half of a 512 KiB L2.
constexpr int64_t kBlockRows = 192;
// These bound the scratch memory: a row of bias, or rows of staged sums.
constexpr int64_t kBlockColumns = 4096;
constexpr int64_t kStagedSums = 64 * 1024;
// Up to here, bringing b into panels costs more than it saves.
constexpr int64_t kSweepRows = 32;
// sweep_columns keeps a copy of all of a, which should stay near.
constexpr int64_t kSweepElements = 128 * 1024;
constexpr int64_t kTasksPerWorker = 4;

// The same rows with as few leading axes as possible, and at least one.
Tensor with_merged_rows(const Tensor& tensor) {
  Tensor merged{tensor.data, tensor.dtype, 1, {1}, {0}};
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    int last = merged.rank - 1;
    if (merged.shape[last] != 1 &&
        merged.strides[last] != tensor.shape[axis] * tensor.strides[axis]) {
      last = merged.rank++;
      merged.shape[last] = 1;
    }
    merged.shape[last] *= tensor.shape[axis];
    merged.strides[last] = tensor.strides[axis];
  }
  merged.shape[merged.rank] = tensor.shape[tensor.rank - 1];
  merged.strides[merged.rank++] = tensor.strides[tensor.rank - 1];
  return merged;
}

// The size of the fewest equal parts, each a multiple of `step` and about `most` at most.
int64_t even_part(int64_t total, int64_t most, int64_t step) {
  return round_up(ceil_div(total, ceil_div(total, most)), step);
}

class Plan {
 public:
  // The output is not empty.
  Plan(const MatmulProblem& given, const Execution& execution)
      : problem_(given), rows_(element_count(given.out) / given.columns()) {
    problem_.a = with_merged_rows(given.a);
    problem_.out = with_merged_rows(given.out);
    const int64_t columns = problem_.columns();
    if (!problem_.b_is_packed) {
      const int64_t* strides = problem_.b.strides;
      if (strides[1] == 1 && rows_ <= kSweepRows) {
        kernel_ = &MatmulKernels::sweep_rows;
      } else if (strides[0] == 1 && rows_ <= kSweepRows / 2 &&
                 problem_.inner() <= kSweepElements / rows_) {
        kernel_ = &MatmulKernels::sweep_columns;
      }
    }

    block_rows_ = even_part(rows_, kBlockRows, 1);
    int64_t widest = kBlockColumns;
    if (stages()) widest = std::min(widest, kStagedSums / block_rows_);
    block_columns_ = even_part(columns, widest, kPanelColumns);

    // With few rows, reading b takes as long as about four rows' arithmetic.
    const double cycles = static_cast<double>(rows_ + 4) * static_cast<double>(columns) *
                          static_cast<double>(problem_.inner() + 8) / 16;
    workers_ = workers_for(execution, cycles,
                           ceil_div(rows_, kFewestRows) * ceil_div(columns, kStripColumns));
    if (workers_ > 1) share_out();
  }

  [[nodiscard]] int64_t arena_bytes() const { return workers_ * worker_bytes(); }

  void run(const Execution& execution, Arena arena) const {
    const MatmulKernels::Kernel kernel = kernels_for<MatmulKernels>(execution.isa).*kernel_;
    const int64_t bytes = worker_bytes();
    std::byte* memory = arena.take<std::byte>(workers_ * bytes);
    const int64_t across = ceil_div(problem_.columns(), block_columns_);
    run_tasks(execution, workers_, tasks(), [&](int64_t task, int worker) {
      const int64_t row = task / across * block_rows_;
      const int64_t column = task % across * block_columns_;
      Arena own(memory + worker * bytes);
      kernel(problem_,
             {row, std::min(block_rows_, rows_ - row), column,
              std::min(block_columns_, problem_.columns() - column)},
             take_scratch(own));
    });
  }

 private:
  static constexpr int64_t kFewestRows = 24;

  [[nodiscard]] bool sweeps() const { return kernel_ != &MatmulKernels::multiply; }
  [[nodiscard]] bool stages() const { return sweeps() || !problem_.sums_in_out(); }

  [[nodiscard]] int64_t tasks() const {
    return ceil_div(rows_, block_rows_) * ceil_div(problem_.columns(), block_columns_);
  }

  // Halves the blocks until all workers stay busy. A block copies its rows of a and reads its
  // columns of b, so a square one wastes least.
  void share_out() {
    while (tasks() < kTasksPerWorker * workers_) {
      if (block_columns_ > std::max(block_rows_, kStripColumns)) {
        block_columns_ = round_up(ceil_div(block_columns_, 2), kPanelColumns);
      } else if (block_rows_ > kFewestRows) {
        block_rows_ = ceil_div(block_rows_, 2);
      } else {
        break;
      }
    }
  }

  MatmulScratch take_scratch(Arena& arena) const {
    const bool strips = !sweeps() && (!problem_.b_is_packed || problem_.b.dtype != SOFTLANE_F32);
    const int64_t strip =
        std::min(kDepthBlock, problem_.inner()) * std::min(kStripColumns, block_columns_);
    const int64_t depth_blocks =
        kernel_ == &MatmulKernels::sweep_columns ? ceil_div(problem_.inner(), kDepthBlock) : 1;
    return {.a = arena.take<float>(depth_blocks * block_rows_ * kCopyRowStride),
            .bias = arena.take<float>(block_columns_),
            .strip = arena.take<float>(strips ? strip : 0),
            .chain = arena.take<float>(
                kernel_ == &MatmulKernels::sweep_rows ? block_rows_ * block_columns_ : 0),
            .sums = arena.take<float>(block_rows_ * (stages() ? block_columns_ : kPanelColumns))};
  }

  [[nodiscard]] int64_t worker_bytes() const {
    Arena arena;
    take_scratch(arena);
    return arena.used();
  }

  MatmulProblem problem_;
  int64_t rows_;
  MatmulKernels::Kernel MatmulKernels::*kernel_ = &MatmulKernels::multiply;
  int64_t block_rows_;
  int64_t block_columns_;
  int workers_;
};

// Fills one panel of one depth block. Only bits move, so any type of the same size will do.
template <class Bits>
void pack_panel(const Tensor& b, int64_t first_row, int64_t first_column, const Tensor& packed) {
  const int64_t rows = std::min(kDepthBlock, b.shape[0] - first_row);
  const int64_t columns = std::min(kPanelColumns, b.shape[1] - first_column);
  const int64_t column_stride = b.strides[1];
  std::byte* to = address(packed, packed_offset(b.shape[0], b.shape[1], first_row, first_column));
  if (columns < kPanelColumns) std::memset(to, 0, rows * kPanelColumns * sizeof(Bits));
  for (int64_t row = 0; row < rows; ++row, to += kPanelColumns * sizeof(Bits)) {
    const auto* from =
        static_cast<const Bits*>(b.data) + offset_of(b, first_row + row, first_column);
    for (int64_t c = 0; c < columns; ++c) {
      std::memcpy(to + c * sizeof(Bits), from + c * column_stride, sizeof(Bits));
    }
  }
}

}  // namespace

PackedMatrix::PackedMatrix(const Tensor& b, const Execution& execution) {
  const int64_t inner = b.shape[0];
  const int64_t panels = ceil_div(b.shape[1], kPanelColumns);
  const int64_t size = element_size(b.dtype);
  int64_t bytes = 0;
  if (__builtin_mul_overflow(inner * panels, kPanelColumns * size, &bytes)) throw std::bad_alloc();
  memory_ = Buffer(bytes);
  tensor_ = {memory_.data(), b.dtype, 2, {inner, b.shape[1]}, {b.shape[1], 1}};

  const auto pack = size == 2   ? pack_panel<uint16_t>
                    : size == 4 ? pack_panel<uint32_t>
                                : pack_panel<uint64_t>;
  const int64_t tasks = ceil_div(inner, kDepthBlock) * panels;
  run_tasks(execution, workers_for(execution, static_cast<double>(bytes) / 2, tasks), tasks,
            [&](int64_t task, int) {
              pack(b, task / panels * kDepthBlock, task % panels * kPanelColumns, tensor_);
            });
}

int64_t matmul_arena_bytes(const MatmulProblem& problem, const Execution& execution) {
  return element_count(problem.out) == 0 ? 0 : Plan(problem, execution).arena_bytes();
}

void run_matmul(const MatmulProblem& problem, const Execution& execution, Arena arena) {
  if (element_count(problem.out) != 0) Plan(problem, execution).run(execution, arena);
}

}  // namespace softlane::detail
