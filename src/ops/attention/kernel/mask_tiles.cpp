// Reads a band of a dense mask, and says of each tile whether it shows or changes anything.
#include "ops/attention/kernel/dense_mask.h"

SOFTLANE_BEGIN_ISA
namespace {

constexpr uint8_t kBothFlags = kTileShows | kTileChanges;

constexpr uint8_t flags_of(bool shows, bool changes) {
  return (shows ? kTileShows : 0) | (changes ? kTileChanges : 0);
}

template <class T>
HWY_INLINE uint8_t flags_of_floats(const T* values) {
  Mask hidden = hn::Eq(zero(), zero());
  Mask plain = hidden;
  SOFTLANE_UNROLLED
  for (int key = 0; key < kBlockKeys; key += kLanes) {
    const Vec value = load(values + key);
    hidden = hn::And(hidden, hn::Eq(value, splat(-kInfinity)));
    plain = hn::And(plain, hn::Eq(value, zero()));
  }
  return flags_of(!hn::AllTrue(kFloats, hidden), !hn::AllTrue(kFloats, plain));
}

HWY_INLINE uint8_t flags_of_row(const MaskBand& band, const std::byte* row, int64_t block) {
  const int64_t stride = band.mask.strides[3];
  const auto keys = static_cast<int>(std::min<int64_t>(kBlockKeys, band.mask.shape[3] - block));
  if (band.mask.dtype == SOFTLANE_BOOL) {
    const KeyBits set = read_bool_mask(row, stride, block, {0, keys});
    const KeyBits visible = (band.true_hides ? ~set : set) & keys_below(keys);
    return flags_of(visible != 0, visible != keys_below(keys));
  }
  return with_float_type(band.mask.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
    const T* values = reinterpret_cast<const T*>(row) + block * stride;
    if (stride == 1 && keys == kBlockKeys) return flags_of_floats(values);
    T padded[kBlockKeys];
    for (int key = 0; key < kBlockKeys; ++key) padded[key] = values[key < keys ? key * stride : 0];
    return flags_of_floats(padded);
  });
}

void find_tiles(const MaskBand& band) {
  const int64_t row_step = band.mask.strides[2] * element_size(band.mask.dtype);
  for (int64_t row = 0; row < band.rows; ++row) {
    for (int64_t block = 0; block < band.mask.shape[3]; block += kBlockKeys) {
      uint8_t& tile = band.tiles[block / kBlockKeys * band.tile_stride];
      if (row == 0) tile = 0;
      if (tile != kBothFlags) tile |= flags_of_row(band, band.first_row + row * row_step, block);
    }
  }
}

constexpr MaskTileKernels kKernels{find_tiles};

}  // namespace
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(MaskTileKernels, kKernels)
