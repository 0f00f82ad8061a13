// The register tile under every matrix product in the library.
#pragma once

#include "kernels/simd/storage.h"

SOFTLANE_BEGIN_ISA

// sum + x * factor. NEON multiplies by a lane, so it needs no broadcast.
HWY_INLINE Vec mul_add(Vec x, float factor, Vec sum) {
#if defined(SOFTLANE_TARGET_NEON)
  return Vec(vfmaq_n_f32(sum.raw, x.raw, factor));
#else
  return hn::MulAdd(x, splat(factor), sum);
#endif
}

// Keeps the compiler from loading x again for each of its uses.
HWY_INLINE Vec in_register(Vec x) {
#if defined(__x86_64__) && !defined(SOFTLANE_TARGET_PORTABLE)
  asm("" : "+v"(x.raw));
#endif
  return x;
}

// A block of sums, `rows` by `vectors`, held in registers. Each lane's sum is one chain of
// multiply-adds in order of depth, so neither the tile's shape nor the vector width changes a bit.
template <int rows, int vectors>
struct Tile {
  Vec sums[rows][vectors];

  // Calls visit(sum, row, vector) for each sum.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    SOFTLANE_UNROLLED
    for (int row = 0; row < rows; ++row) {
      SOFTLANE_UNROLLED
      for (int vector = 0; vector < vectors; ++vector) visit(sums[row][vector], row, vector);
    }
  }

  HWY_INLINE void clear() {
    for_each([](Vec& sum, int, int) SOFTLANE_LAMBDA { sum = zero(); });
  }

  // sums[r][v] += a[r * a_row] * b[v].
  HWY_INLINE void add_outer_product(const float* a, int64_t a_row, const Vec (&b)[vectors]) {
    SOFTLANE_UNROLLED
    for (int row = 0; row < rows; ++row) {
      const float factor = a[row * a_row];
      SOFTLANE_UNROLLED
      for (int v = 0; v < vectors; ++v) sums[row][v] = mul_add(b[v], factor, sums[row][v]);
    }
  }

  template <class T>
  HWY_INLINE void add_outer_product(const float* a, int64_t a_row, const T* b,
                                    int64_t b_vector = kLanes) {
    if constexpr (rows * vectors + vectors < kRegisters) {
      Vec loaded[vectors];
      SOFTLANE_UNROLLED
      for (int v = 0; v < vectors; ++v) loaded[v] = load(b + v * b_vector);
      add_outer_product(a, a_row, loaded);
    } else {
      // All of b does not fit beside the sums, so a's factors stay in registers instead.
      SOFTLANE_UNROLLED
      for (int v = 0; v < vectors; ++v) {
        const Vec loaded = in_register(load(b + v * b_vector));
        SOFTLANE_UNROLLED
        for (int row = 0; row < rows; ++row)
          sums[row][v] = mul_add(loaded, a[row * a_row], sums[row][v]);
      }
    }
  }

  // sums[r][v] += a[r * a_row + i * a_step] * (vector v at b + i * b_step), for i below `depth`.
  template <class T>
  HWY_INLINE void add_product(const float* a, int64_t a_row, int64_t a_step, const T* b,
                              int64_t b_step, int64_t depth) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < depth; ++i) add_outer_product(a + i * a_step, a_row, b + i * b_step);
  }
};

SOFTLANE_END_ISA
