// Turns rows in memory into lanes and back, four columns at a time. Rows are gathered by 128-bit
// loads, so that no shuffle crosses a 128-bit block, which is the slow kind on x86.
#pragma once

#include "simd/target.h"

SOFTLANE_BEGIN_ISA

// Transposes the 4x4 matrix in each 128-bit block.
HWY_INLINE void transpose_quads(Vec (&x)[4]) {
  const hn::Repartition<double, Floats> pairs;
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(kFloats, x[0], x[1]));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(kFloats, x[2], x[3]));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, x[0], x[1]));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, x[2], x[3]));
  x[0] = hn::BitCast(kFloats, hn::InterleaveLower(pairs, low01, low23));
  x[1] = hn::BitCast(kFloats, hn::InterleaveUpper(pairs, low01, low23));
  x[2] = hn::BitCast(kFloats, hn::InterleaveLower(pairs, high01, high23));
  x[3] = hn::BitCast(kFloats, hn::InterleaveUpper(pairs, high01, high23));
}

// The 128-bit blocks at `low` and `high`, as a vector of two. On AMD, inserting one from memory
// would take a multiply-add's turn, and a blend does not.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_two_blocks(D d, const T* low, const T* high) {
  return hn::ConcatUpperLower(d, hn::LoadDup128(d, high), hn::LoadDup128(d, low));
}

// Block b of the result is the four floats at row(first + 4 b).
template <class D, class Row>
HWY_INLINE hn::Vec<D> load_quads(D d, const Row& row, int first) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, row(first));
  } else if constexpr (kLanes == 8) {
    return load_two_blocks(d, row(first), row(first + 4));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, row, first + hn::MaxLanes(hn::Half<D>())),
                       load_quads(half, row, first));
  }
}

template <class D, class Row>
HWY_INLINE void store_quads(D d, hn::Vec<D> x, const Row& row, int first) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(x, d, row(first));
  } else {
    const hn::Half<D> half;
    store_quads(half, hn::LowerHalf(half, x), row, first);
    store_quads(half, hn::UpperHalf(half, x), row, first + hn::MaxLanes(hn::Half<D>()));
  }
}

// Lane r of columns[c] becomes row(r)[c], where row(r) is a float pointer for each r below kLanes.
template <class Row>
HWY_INLINE void load_columns(const Row& row, Vec (&columns)[4]) {
  SOFTLANE_UNROLLED
  for (int i = 0; i < 4; ++i) columns[i] = load_quads(kFloats, row, i);
  transpose_quads(columns);
}

// The reverse; `columns` is clobbered.
template <class Row>
HWY_INLINE void store_columns(Vec (&columns)[4], const Row& row) {
  transpose_quads(columns);
  SOFTLANE_UNROLLED
  for (int i = 0; i < 4; ++i) store_quads(kFloats, columns[i], row, i);
}

SOFTLANE_END_ISA
