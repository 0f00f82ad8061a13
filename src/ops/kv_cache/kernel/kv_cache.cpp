#include "ops/kv_cache/kernels.h"

#include <cstring>

#include "simd/storage.h"
#include "softlane/attention.h"

SOFTLANE_BEGIN_ISA
namespace {

// `row` has zeros up to a whole vector. Returns the scale.
float quantize(const float* row, int64_t dim, int8_t* to) {
  Vec largest = zero();
  Vec unless_finite = zero();  // x - x is NaN for NaN and the infinities, else 0
  for (int64_t i = 0; i < dim; i += kLanes) {
    const Vec x = load(row + i);
    largest = hn::Max(largest, hn::Abs(x));
    unless_finite = hn::Add(unless_finite, hn::Sub(x, x));
  }
  const float scale = hn::GetLane(hn::MaxOfLanes(kFloats, largest)) / kInt8Steps +
                      hn::GetLane(hn::SumOfLanes(kFloats, unless_finite));
  if (!(scale > 0)) {
    std::memset(to, 0, dim);
    return scale;
  }
  const hn::Rebind<int8_t, Floats> bytes;
  const Vec rounder = splat(0x1.8p23F);
  int8_t steps[SOFTLANE_MAX_HEAD_DIM];
  for (int64_t i = 0; i < dim; i += kLanes) {
    // Only a subnormal scale is coarse enough to need the clamp.
    const Vec x =
        hn::Clamp(hn::Div(load(row + i), splat(scale)), splat(-kInt8Steps), splat(kInt8Steps));
    const IntVec rounded = hn::ConvertTo(kInts, hn::Sub(hn::Add(x, rounder), rounder));
    hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, steps + i);
  }
  std::memcpy(to, steps, dim);
  return scale;
}

void store_rows(const RowsToStore& rows) {
  const Tensor& from = rows.from;
  const int64_t dim = from.shape[1];
  const int64_t row_bytes = dim * element_size(rows.dtype);
  HWY_ALIGN float widened[SOFTLANE_MAX_HEAD_DIM];
  store(zero(), widened + round_up(dim, kLanes) - kLanes);
  for (int64_t token = 0; token < from.shape[0]; ++token) {
    const std::byte* source = address(from, offset_of(from, token));
    void* to = static_cast<std::byte*>(rows.to) + token * row_bytes;
    if (from.dtype == rows.dtype && from.strides[1] == 1) {
      std::memcpy(to, source, row_bytes);
      continue;
    }
    read_floats(source, from.dtype, from.strides[1], widened, dim);
    if (rows.dtype == SOFTLANE_I8) {
      rows.scales[token] = quantize(widened, dim, static_cast<int8_t*>(to));
    } else {
      write_floats(widened, to, rows.dtype, 1, dim);
    }
  }
}

}  // namespace

constexpr KvCacheKernels kKvCacheKernels{store_rows};

SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(KvCacheKernels, kKvCacheKernels)
