// Any type to any other, through f32 on the stack. The formats do the decoding and the encoding.
#include <cassert>

#include "formats/formats.h"
#include "formats/read_rows.h"
#include "ops/quantize/kernels.h"

SOFTLANE_BEGIN_ISA
namespace {

constexpr int64_t kPieceElements = 1024;

// Calls visit(x, row, column, count) for pieces of the rows. x has zeros up to a whole group.
template <class Visit>
HWY_INLINE void for_each_piece(const RowView& from, int64_t rows, int64_t width,
                               const Visit& visit) {
  assert(has_format(from.dtype) && width % facts_of(from.dtype).block_elements == 0);
  HWY_ALIGN float widened[kPieceElements];
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; column += kPieceElements) {
      const int64_t count = std::min(kPieceElements, width - column);
      const std::byte* start = blocks_from(from, row, column).data;
      const float* x = widened;
      if (from.is_plain() && count % kGroupElements == 0) {
        x = reinterpret_cast<const float*>(start);
      } else {
        read_rows({&start, 0, 1, count, from.dtype, from.column_stride}, widened, 0);
      }
      visit(x, row, column, count);
    }
  }
}

bool fits(const RowView& from, int64_t rows, int64_t width, double limit) {
  assert(static_cast<float>(limit) == limit);
  Mask misfits = hn::FirstN(kFloats, 0);
  for_each_piece(from, rows, width,
                 [&](const float* x, int64_t, int64_t, int64_t count) SOFTLANE_LAMBDA {
                   for (int64_t i = 0; i < count; i += kLanes) {
                     const Vec size = hn::Abs(load(x + i));
                     const Mask large = hn::Ge(size, splat(static_cast<float>(limit)));
                     misfits = hn::Or(misfits, hn::And(large, hn::Lt(size, splat(INFINITY))));
                   }
                 });
  return hn::AllFalse(kFloats, misfits);
}

HWY_INLINE bool group_is_finite(const float* x) {
  Vec flaws = zero();  // x - x is +0 for every finite x, and NaN for the others
  for (int i = 0; i < kGroupElements; i += kLanes) {
    flaws = hn::Or(flaws, hn::Sub(load(x + i), load(x + i)));
  }
  return hn::AllTrue(kFloats, hn::Eq(flaws, zero()));
}

template <DType dtype>
void write_piece(const float* x, int64_t count, std::byte* to, int64_t stride) {
  constexpr int64_t kGroupBytes = row_bytes(dtype, kGroupElements);
  constexpr int64_t kSize = element_size(dtype);
  for (int64_t first = 0; first < count; first += kGroupElements, to += kGroupBytes * stride) {
    if (is_block_type(dtype) && !group_is_finite(x + first)) {
      // Every block type begins with its scale, and a NaN there shows in every element.
      std::memset(to, 0, kGroupBytes);
      store_f16(NAN, to);
    } else if (is_block_type(dtype) || (stride == 1 && first + kGroupElements <= count)) {
      Format<dtype>::encode(x + first, to);
    } else {
      HWY_ALIGN std::byte group[kGroupBytes];
      Format<dtype>::encode(x + first, group);
      for (int64_t i = 0; i < std::min<int64_t>(kGroupElements, count - first); ++i) {
        std::memcpy(to + i * stride * kSize, group + i * kSize, kSize);
      }
    }
  }
}

using WritePiece = void (*)(const float*, int64_t, std::byte*, int64_t);
constexpr auto kWritePiece = table_of_formats([]<DType dtype>() -> WritePiece {
  if constexpr (dtype == SOFTLANE_I8) {
    return nullptr;  // its scales are elsewhere
  } else {
    return write_piece<dtype>;
  }
});

void convert(const RowView& from, const RowView& to, int64_t rows, int64_t width) {
  if (from.dtype == to.dtype && from.column_stride == 1 && to.column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to.from(row).data, from.from(row).data, row_bytes(to.dtype, width));
    }
    return;
  }
  const WritePiece write = kWritePiece[to.dtype];
  assert(write != nullptr && width % facts_of(to.dtype).block_elements == 0);
  for_each_piece(from, rows, width,
                 [&](const float* x, int64_t row, int64_t column, int64_t count) {
                   write(x, count, blocks_from(to, row, column).data, to.column_stride);
                 });
}

}  // namespace

constexpr QuantizeKernels kQuantizeKernels{fits, convert};

SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(QuantizeKernels, kQuantizeKernels)
