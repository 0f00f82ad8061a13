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

// A group of keys in one column of a transposed block.
template <DType dtype>
class Column {
 public:
  static constexpr int64_t kVectorBytes = row_bytes(dtype, kColumnGroupSize);

  HWY_INLINE explicit Column(const std::byte* group) : group_(group) {}
  HWY_INLINE Vec operator[](int v) const { return Format<dtype>(group_ + v * kVectorBytes)[0]; }

 private:
  const std::byte* group_;
};

// For the vectors of one group from `first` on.
template <class Group, DType dtype, int rows, int first>
HWY_INLINE void add_tiles(const WeighJob& job, int64_t offset, float* sums,
                          Prefetcher& prefetcher) {
  constexpr int kVectors = vectors_for(dtype, rows);
  constexpr int kKeysPerStep = kForwardTuning.elements_per_prefetch / (kVectors * kLanes);
  Tile<rows, kVectors> tile;
  tile.clear();
  for (int64_t key = 0; key < job.keys;) {
    const int64_t end = std::min(key + kKeysPerStep, job.keys);
    prefetcher.step(rows * kKeysPerStep * kVectors * kLanes);
    do {
      const Group group(job.values[key] + offset);
      SOFTLANE_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        const Vec elements = in_register(group[first + v]);
        SOFTLANE_UNROLLED
        for (int row = 0; row < rows; ++row) {
          tile.sums[row][v] =
              mul_add(elements, job.weights[row * kBlockKeys + key], tile.sums[row][v]);
        }
      }
    } while (++key < end);
  }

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
    add_tiles<Group, dtype, rows, first + kVectors>(job, offset, sums, prefetcher);
}

template <class Group, int64_t group_bytes, DType dtype, int rows>
void add_groups(const WeighJob& given, Prefetcher& prefetcher) {
  const WeighJob job = given;  // a copy that no store can alias
  for (int64_t group = 0; group < job.groups; ++group) {
    add_tiles<Group, dtype, rows, 0>(job, job.offset + group * group_bytes,
                                     job.sums + group * kGroupElements, prefetcher);
  }
}

using ByRows = std::array<void (*)(const WeighJob&, Prefetcher&), kMostTileRows>;

template <class Group, int64_t bytes, DType dtype>
constexpr ByRows kByRows{add_groups<Group, bytes, dtype, 1>, add_groups<Group, bytes, dtype, 2>,
                         add_groups<Group, bytes, dtype, 3>, add_groups<Group, bytes, dtype, 4>};

constexpr auto kKernels = table_of_formats([]<DType dtype>() -> ByRows {
  if constexpr (is_read_in_place(dtype))
    return kByRows<Format<dtype>, row_bytes(dtype, kGroupElements), dtype>;
  return {};
});

constexpr auto kColumnKernels = table_of_formats([]<DType dtype>() -> ByRows {
  if constexpr (is_read_in_place(dtype) && element_size(dtype) > 1) {
    return kByRows<Column<dtype>, kGroupVectors * Column<dtype>::kVectorBytes, dtype>;
  }
  return {};
});

}  // namespace

void add_weighted(const WeighJob& job, DType dtype, int rows, Prefetcher& prefetcher) {
  assert(has_format(dtype) && is_read_in_place(dtype) && rows >= 1 && rows <= kMostTileRows);
  kKernels[dtype][rows - 1](job, prefetcher);
}

void add_weighted_columns(const WeighJob& job, DType dtype, int rows, Prefetcher& prefetcher) {
  assert(element_size(dtype) > 1 && is_read_in_place(dtype) && rows >= 1 && rows <= kMostTileRows);
  kColumnKernels[dtype][rows - 1](job, prefetcher);
}

SOFTLANE_END_ISA
