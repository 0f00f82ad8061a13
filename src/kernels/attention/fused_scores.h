// Q K^T for very few rows over f32 keys. K is transposed in registers and used at once, which saves
// a store and a load for each vector. With more rows the sums would leave no registers for that.
#pragma once

#include "kernels/attention/prefetch.h"
#include "kernels/attention/scratch.h"
#include "kernels/simd/tile.h"
#include "kernels/simd/transpose.h"

SOFTLANE_BEGIN_ISA

inline constexpr int kMaxFusedRows = 4;
// Two vectors of keys give even one row two chains of multiply-adds.
inline constexpr int kFusedKeys = 2 * kLanes;

struct FusedScores {
  const float* queries;          // kDepthStep floats for each row
  const std::byte* const* keys;  // each four, from a multiple of four on, are `key_stride` apart
  int64_t key_stride;
  int64_t first;  // the keys' first element to use
  int depth;      // a multiple of four
  KeyRange range;
  float* scores;
  bool add;
};

template <int rows>
HWY_NOINLINE void score_fused(const FusedScores job, Prefetcher& prefetcher) {
  constexpr int kQuads = kLanes / 4;
  for (int key = job.range.aligned(kFusedKeys).begin; key < job.range.end; key += kFusedKeys) {
    const float* quads[2 * kQuads];
    for (int i = 0; i < 2 * kQuads; ++i) {
      quads[i] = reinterpret_cast<const float*>(job.keys[key + 4 * i]) + job.first;
    }
    Tile<rows, 2> tile;
    tile.clear();
    for (int64_t i = 0; i < job.depth; i += 4) {
      if (i % 8 == 0) prefetcher.step();
      Vec columns[2][4];
      SOFTLANE_UNROLLED
      for (int v = 0; v < 2; ++v) {
        load_columns(
            [&](int lane) { return quads[v * kQuads + lane / 4] + lane % 4 * job.key_stride; },
            columns[v]);
      }
      SOFTLANE_UNROLLED
      for (int c = 0; c < 4; ++c) {
        tile.add_outer_product(job.queries + i + c, kDepthStep, {columns[0][c], columns[1][c]});
      }
      // Otherwise the compiler keeps a pointer for every key, and most of them on the stack.
      SOFTLANE_UNROLLED
      for (const float*& quad : quads) {
        quad += 4;
        asm("" : "+r"(quad));
      }
    }
    tile.for_each([&](Vec sum, int row, int vector) SOFTLANE_LAMBDA {
      float* at = job.scores + row * kBlockKeys + key + vector * kLanes;
      store(job.add ? hn::Add(load(at), sum) : sum, at);
    });
  }
}

inline void score_fused(const FusedScores& job, int rows, Prefetcher& prefetcher) {
  using Function = void (*)(FusedScores, Prefetcher&);
  static constexpr Function kByRows[kMaxFusedRows] = {score_fused<1>, score_fused<2>,
                                                      score_fused<3>, score_fused<4>};
  kByRows[rows - 1](job, prefetcher);
}

SOFTLANE_END_ISA
