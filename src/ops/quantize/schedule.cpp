#include "ops/quantize/schedule.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/check_tensor.h"
#include "core/element.h"
#include "core/error.h"
#include "core/row_grid.h"
#include "dispatch/kernels.h"
#include "ops/quantize/reference.h"

namespace softlane::detail {
namespace {

constexpr int64_t kTaskElements = 16384;
static_assert(kTaskElements % kBlockElements == 0);

// Calls visit(from, to, rows, width) for pieces that cover `x` and `out`, which may be absent.
template <class Visit>
void for_each_piece(const Tensor& x, const Tensor& out, double cycles_each,
                    const Execution& execution, const Visit& visit) {
  if (element_count(x) == 0) return;
  const int64_t width = x.shape[x.rank - 1];
  const RowGrid grid({&x, &out}, x.rank - 1);
  const int64_t tile_rows = std::max<int64_t>(kTaskElements / width, 1);
  const int64_t across = ceil_div(width, kTaskElements);
  const int64_t tasks = tile_count(grid, tile_rows) * across;
  const int workers =
      workers_for(execution, cycles_each * static_cast<double>(element_count(x)), tasks);
  run_tasks(execution, workers, tasks, [&](int64_t task, int) {
    const int64_t tile = task / across;
    const int64_t column = task % across * kTaskElements;
    for_each_tile(grid, tile_rows, tile, tile + 1, [&](int64_t sheet, int64_t row, int64_t rows) {
      visit(blocks_from(grid.view(0, sheet), row, column),
            blocks_from(grid.view(1, sheet), row, column), rows,
            std::min(kTaskElements, width - column));
    });
  });
}

[[noreturn]] void refuse_element(const char* name, const Tensor& x, int64_t number, double value,
                                 DType dtype) {
  Tensor index = x;
  for (int axis = x.rank - 1; axis >= 0; number /= x.shape[axis--]) {
    index.shape[axis] = number % x.shape[axis];
  }
  fail(name, "its element ", shape_text(shape_of(index)), " is ", value, ", but ",
       softlane_dtype_name(dtype), " holds only magnitudes below ", facts_of(dtype).limit);
}

// Searches in row-major order, so that the message does not depend on the threads.
void refuse_first_misfit(const char* name, const Tensor& x, DType dtype,
                         const Execution& execution) {
  const int last = x.rank - 1;
  const int64_t width = x.shape[last];
  const double limit = facts_of(dtype).limit;
  for (int64_t row = 0; row < element_count(x) / width; ++row) {
    const RowView view{address(x, offset_of_flat(x, last, row)), x.dtype, 0, x.strides[last]};
    if (quantize_kernels(execution).fits(view, 1, width, limit)) continue;
    for (int64_t i = 0; i < width; ++i) {
      const double value = load_element({view.data, x.dtype}, i * view.column_stride);
      if (std::isfinite(value) && std::abs(value) >= limit) {
        refuse_element(name, x, row * width + i, value, dtype);
      }
    }
  }
}

}  // namespace

const QuantizeKernels& quantize_kernels(const Execution& execution) {
  return execution.isa == SOFTLANE_ISA_REFERENCE ? reference::kQuantizeKernels
                                                 : kernels_for<QuantizeKernels>(execution.isa);
}

void check_fits(const char* name, const Tensor& x, DType dtype, const Execution& execution) {
  // Blocks made elsewhere can hold more than their type's limit: an f16 scale times 128 at most.
  const double reach = is_block_type(x.dtype) ? 0x1p23 : facts_of(x.dtype).limit;
  const double limit = facts_of(dtype).limit;
  if (x.dtype == dtype || reach <= limit) return;
  const auto fits = quantize_kernels(execution).fits;
  std::atomic<bool> all_fit = true;
  for_each_piece(x, {}, 0.25, execution,
                 [&](const RowView& from, const RowView&, int64_t rows, int64_t width) {
                   if (!fits(from, rows, width, limit)) all_fit = false;
                 });
  if (!all_fit) refuse_first_misfit(name, x, dtype, execution);
}

void convert_tensor(const Tensor& x, const Tensor& out, const Execution& execution) {
  for_each_piece(x, out, 1, execution, quantize_kernels(execution).convert);
}

}  // namespace softlane::detail
