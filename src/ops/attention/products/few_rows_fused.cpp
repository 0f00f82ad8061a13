// Q K^T for one tile of rows over narrow f32 keys. K is transposed in registers and used at once,
// which saves a store and a load for each vector. With more rows the sums would leave no registers
// for that.
#include "ops/attention/products/few_rows_tiles.h"
#include "simd/tile.h"
#include "simd/transpose.h"

SOFTLANE_BEGIN_ISA
namespace {

// Two vectors of keys give even one row two chains of multiply-adds. But rows a multiple of 2 KiB
// apart share so few sets of the L1 cache that only one vector's stay in it.
constexpr int fused_vectors(int64_t key_stride) { return key_stride % 512 == 0 ? 1 : 2; }

// Keeps the compiler from making a pointer for every key, most of which it would put on the stack.
HWY_INLINE const float* opaque(const float* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <int rows, int vectors>
HWY_INLINE void score_fused_tile(const FusedJob& job, int key, Prefetcher& prefetcher) {
  constexpr int kQuads = kLanes / 4;
  const int64_t key_stride = job.key_stride;
  const float* quads[vectors * kQuads];
  SOFTLANE_UNROLLED
  for (int i = 0; i < vectors * kQuads; ++i) {
    quads[i] = opaque(reinterpret_cast<const float*>(job.keys[key + 4 * i] + job.offset));
  }
  const float* queries = job.queries;
  Tile<rows, vectors> tile;
  tile.clear();
  // Adds the last `count` of the four columns that end `count` elements further on.
  const auto add_columns = [&](int count) SOFTLANE_LAMBDA {
    Vec columns[vectors][4];
    SOFTLANE_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      load_columns(
          [&](int lane) {
            return quads[v * kQuads + lane / 4] + lane % 4 * key_stride + (count - 4);
          },
          columns[v]);
    }
    SOFTLANE_UNROLLED
    for (int c = 0; c < 4; ++c) {
      if (c < 4 - count) continue;
      Vec column[vectors];
      SOFTLANE_UNROLLED
      for (int v = 0; v < vectors; ++v) column[v] = columns[v][c];
      tile.add_outer_product(queries + (c + count - 4), kNarrowPartElements, column);
    }
    SOFTLANE_UNROLLED
    for (int i = 0; i < vectors * kQuads; ++i) quads[i] = opaque(quads[i] + count);
    queries += count;
  };
  constexpr int kQuadsPerStep = 4 / vectors;
  int left = job.depth / 4;
  for (; left >= kQuadsPerStep; left -= kQuadsPerStep) {
    prefetcher.step((rows + 1) * 16 * kLanes);
    SOFTLANE_UNROLLED
    for (int quad = 0; quad < kQuadsPerStep; ++quad) add_columns(4);
  }
#pragma GCC unroll 1
  for (left = job.depth % (4 * kQuadsPerStep); left > 0; left -= 4) add_columns(std::min(left, 4));

  float* const scores = job.scores + key;
  const auto at = [&](int row, int vector) { return scores + row * kBlockKeys + vector * kLanes; };
  if (job.add) {
    tile.for_each([&](Vec& sum, int row, int vector)
                      SOFTLANE_LAMBDA { sum = hn::Add(load(at(row, vector)), sum); });
  }
  tile.for_each([&](Vec sum, int row, int vector) SOFTLANE_LAMBDA { store(sum, at(row, vector)); });
}

template <int rows>
HWY_NOINLINE void score_rows(const FusedJob& job, Prefetcher& prefetcher) {
  int key = job.range.begin;
  for (; fused_vectors(job.key_stride) == 2 && key + 2 * kLanes <= job.range.end;
       key += 2 * kLanes) {
    score_fused_tile<rows, 2>(job, key, prefetcher);
  }
  for (; key < job.range.end; key += kLanes) score_fused_tile<rows, 1>(job, key, prefetcher);
}

}  // namespace

void score_fused(const FusedJob& job, int rows, Prefetcher& prefetcher) {
  using Function = void (*)(const FusedJob&, Prefetcher&);
  static constexpr Function kByRows[kMostTileRows] = {score_rows<1>, score_rows<2>, score_rows<3>,
                                                      score_rows<4>};
  assert(rows >= 1 && rows <= kMostTileRows && job.range.is_aligned(kLanes));
  kByRows[rows - 1](job, prefetcher);
}

SOFTLANE_END_ISA
