// P V for a few rows.
#include "formats/formats.h"
#include "ops/attention/products/few_rows_tiles.h"
#include "simd/tile.h"

SOFTLANE_BEGIN_ISA
namespace {

// The widest part of a group whose sums fit in registers beside the weights and the decoding.
constexpr int vectors_for(DType dtype, int rows) {
  const int for_decoding = element_size(dtype) == 1 ? 4 : 1;
  int vectors = kGroupVectors;
  while (rows * (vectors + 1) + for_decoding > kRegisters) vectors /= 2;
  return vectors;
}

// For the vectors of one group from `first` on.
template <DType dtype, int rows, int first>
HWY_INLINE void add_tiles(const WeighJob& job, int64_t offset, float* sums,
                          Prefetcher& prefetcher) {
  constexpr int kVectors = vectors_for(dtype, rows);
  constexpr int kKeysPerStep = 128 / (kVectors * kLanes);
  Tile<rows, kVectors> tile;
  tile.clear();
  const auto add_key = [&](int64_t key) SOFTLANE_LAMBDA {
    const Format<dtype> group(job.values[key] + offset);
    SOFTLANE_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      const Vec elements = in_register(group[first + v]);
      SOFTLANE_UNROLLED
      for (int row = 0; row < rows; ++row) {
        tile.sums[row][v] =
            mul_add(elements, job.weights[row * kBlockKeys + key], tile.sums[row][v]);
      }
    }
  };
  int64_t key = 0;
  while (key + 2 * kKeysPerStep <= job.keys) {
    prefetcher.step(rows * 2 * kKeysPerStep * kVectors * kLanes);
#pragma GCC unroll 1
    for (const int64_t end = key + 2 * kKeysPerStep; key < end; key += 2) {
      add_key(key);
      add_key(key + 1);
    }
  }
#pragma GCC unroll 1
  for (; key < job.keys; ++key) add_key(key);

  const auto at = [&](int row, int vector) {
    return sums + row * job.sums_stride + (first + vector) * kLanes;
  };
  if (job.rescale != nullptr) {
    tile.for_each([&](Vec& sum, int row, int vector) SOFTLANE_LAMBDA {
      sum = hn::MulAdd(load(at(row, vector)), splat(job.rescale[row]), sum);
    });
  }
  tile.for_each([&](Vec sum, int row, int vector) SOFTLANE_LAMBDA { store(sum, at(row, vector)); });
  if constexpr (first + kVectors < kGroupVectors)
    add_tiles<dtype, rows, first + kVectors>(job, offset, sums, prefetcher);
}

template <DType dtype, int rows>
void add_weighted_of(const WeighJob& given, Prefetcher& prefetcher) {
  const WeighJob job = given;  // a copy that no store can alias
  for (int64_t group = 0; group < job.groups; ++group) {
    add_tiles<dtype, rows, 0>(job, job.offset + group * row_bytes(dtype, kGroupElements),
                              job.sums + group * kGroupElements, prefetcher);
  }
}

using ByRows = std::array<void (*)(const WeighJob&, Prefetcher&), kMostTileRows>;

constexpr auto kKernels = table_of_formats([]<DType dtype>() -> ByRows {
  if constexpr (is_read_in_place(dtype)) {
    return {add_weighted_of<dtype, 1>, add_weighted_of<dtype, 2>, add_weighted_of<dtype, 3>,
            add_weighted_of<dtype, 4>};
  }
  return {};
});

}  // namespace

void add_weighted(const WeighJob& job, DType dtype, int rows, Prefetcher& prefetcher) {
  assert(has_format(dtype) && is_read_in_place(dtype) && rows >= 1 && rows <= kMostTileRows);
  kKernels[dtype][rows - 1](job, prefetcher);
}

SOFTLANE_END_ISA
