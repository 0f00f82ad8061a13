#include "ops/matmul/packed_matrix.h"

#include <algorithm>
#include <cstring>

#include "ops/matmul/problem.h"

namespace softlane::detail {
namespace {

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

}  // namespace softlane::detail
