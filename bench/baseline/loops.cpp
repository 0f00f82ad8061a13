// Compiled with each ISA's own -m flags, so it calls no inline function that other files share.
#include "baseline/loops.h"

#include <xsimd/xsimd.hpp>

namespace softlane::baseline {
namespace {

using Batch = xsimd::batch<float>;
constexpr int64_t kWidth = Batch::size;
constexpr float kInfinity = __builtin_inff();

// `count` values, and `filler` in the other lanes.
Batch load_some(const float* from, int64_t count, float filler) {
  float lanes[kWidth];
  for (int64_t i = 0; i < kWidth; ++i) lanes[i] = i < count ? from[i] : filler;
  return Batch::load_unaligned(lanes);
}

void store_some(Batch batch, float* to, int64_t count) {
  float lanes[kWidth];
  batch.store_unaligned(lanes);
  for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
}

// xsimd's own reductions have changed their names between releases.
template <class Join>
float reduce(Batch batch, Join join) {
  float lanes[kWidth];
  batch.store_unaligned(lanes);
  for (int64_t half = kWidth / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) lanes[i] = join(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

float sum_of(Batch batch) {
  return reduce(batch, [](float a, float b) { return a + b; });
}

void softmax_row(const float* x, float* y, int64_t cols, float scale) {
  const int64_t whole = cols / kWidth * kWidth;
  const Batch tail = load_some(x + whole, cols - whole, -kInfinity);

  Batch top = tail;
  for (int64_t j = 0; j < whole; j += kWidth) top = xsimd::max(top, Batch::load_unaligned(x + j));
  top = Batch(reduce(top, [](float a, float b) { return a > b ? a : b; }));

  Batch sum(0.0F);
  if (whole < cols) sum = xsimd::exp((tail - top) * Batch(scale));
  store_some(sum, y + whole, cols - whole);
  for (int64_t j = 0; j < whole; j += kWidth) {
    const Batch term = xsimd::exp((Batch::load_unaligned(x + j) - top) * Batch(scale));
    term.store_unaligned(y + j);
    sum += term;
  }

  const float inverse = 1 / sum_of(sum);
  for (int64_t j = 0; j < whole; j += kWidth) {
    (Batch::load_unaligned(y + j) * Batch(inverse)).store_unaligned(y + j);
  }
  for (int64_t j = whole; j < cols; ++j) y[j] *= inverse;
}

template <int rows, int batches>
void multiply_tile(const float* a, const float* b, float* c, int64_t inner, int64_t cols) {
  Batch sums[rows * batches];
#pragma GCC unroll 8
  for (int i = 0; i < rows * batches; ++i) sums[i] = Batch(0.0F);
  for (int64_t p = 0; p < inner; ++p) {
#pragma GCC unroll 8
    for (int i = 0; i < rows * batches; ++i) {
      sums[i] = xsimd::fma(Batch(a[i / batches * inner + p]),
                           Batch::load_unaligned(b + p * cols + i % batches * kWidth), sums[i]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < rows * batches; ++i) {
    sums[i].store_unaligned(c + i / batches * cols + i % batches * kWidth);
  }
}

template <int rows>
void multiply_strip(const float* a, const float* b, float* c, int64_t inner, int64_t cols) {
  constexpr int kBatches = 8 / rows;
  int64_t j = 0;
  for (; j + kBatches * kWidth <= cols; j += kBatches * kWidth) {
    multiply_tile<rows, kBatches>(a, b + j, c + j, inner, cols);
  }
  for (; j + kWidth <= cols; j += kWidth) multiply_tile<rows, 1>(a, b + j, c + j, inner, cols);
  if (j < cols && cols >= kWidth) {  // the last batch overlaps the one before
    multiply_tile<rows, 1>(a, b + cols - kWidth, c + cols - kWidth, inner, cols);
    return;
  }
  for (; j < cols; ++j) {
    for (int i = 0; i < rows; ++i) {
      float sum = 0;
      for (int64_t p = 0; p < inner; ++p) sum += a[i * inner + p] * b[p * cols + j];
      c[i * cols + j] = sum;
    }
  }
}

void multiply(const float* a, const float* b, float* c, int64_t rows, int64_t inner, int64_t cols) {
  int64_t i = 0;
  for (; i + 4 <= rows; i += 4) multiply_strip<4>(a + i * inner, b, c + i * cols, inner, cols);
  for (; i < rows; ++i) multiply_strip<1>(a + i * inner, b, c + i * cols, inner, cols);
}

void dot_rows(const float* a, const float* x, float* y, int64_t rows, int64_t cols) {
  for (int64_t i = 0; i < rows; ++i, a += cols) {
    Batch sum(0.0F);
    int64_t j = 0;
    for (; j + kWidth <= cols; j += kWidth) {
      sum = xsimd::fma(Batch::load_unaligned(a + j), Batch::load_unaligned(x + j), sum);
    }
    y[i] = sum_of(sum);
    for (; j < cols; ++j) y[i] += a[j] * x[j];
  }
}

}  // namespace

template <>
Loops compiled_loops<BASELINE_ISA>() {
  return {softmax_row, multiply, dot_rows};
}

}  // namespace softlane::baseline
