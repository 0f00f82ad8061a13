// From undivided sums to results: folding segments together, sinks, the division and the
// log-sum-exp.
#pragma once

#include "ops/attention/kernel/scratch.h"

SOFTLANE_BEGIN_ISA

// In f64, because 8,192 additions in f32 would cost more than the whole tolerance.
inline void fold(const Partial<float>& segment, const Partial<double>& total, int rows,
                 bool first) {
  if (first) {
    std::copy_n(segment.max, rows, total.max);
    std::copy_n(segment.sum, rows, total.sum);
    std::copy_n(segment.values, rows * segment.stride, total.values);
    return;
  }
  for (int row = 0; row < rows; ++row) {
    const float top = std::max(total.max[row], segment.max[row]);
    const double keep = hn::GetLane(exp(splat(total.max[row] - top)));
    const double take = hn::GetLane(exp(splat(segment.max[row] - top)));
    total.max[row] = top;
    total.sum[row] = total.sum[row] * keep + segment.sum[row] * take;
    double* sums = total.values + row * total.stride;
    const float* values = segment.values + row * segment.stride;
    for (int64_t i = 0; i < segment.stride; ++i) sums[i] = sums[i] * keep + values[i] * take;
  }
}

// How some rows, at most kMaxPanelRows, are normalised. Making it writes their log-sum-exp.
struct Normaliser {
  alignas(kCacheLine) float factors[kMaxPanelRows];  // for the outputs
  // A key's weight is exp(score - max) * inverse_sum.
  alignas(kCacheLine) float max[kMaxPanelRows];
  alignas(kCacheLine) float inverse_sum[kMaxPanelRows];

  void prepare(const AttentionProblem& problem, const Rows& rows, const float* key_max,
               const float* key_sum) {
    alignas(kCacheLine) float logs[kMaxPanelRows];
    if (present(problem.sinks)) rows.read_per_head(problem.sinks, logs);
    for (int row = 0; row < rows.count(); row += kLanes) {
      Vec top = load(key_max + row);
      Vec sum = load(key_sum + row);
      Vec rescale = splat(1);
      if (present(problem.sinks)) {
        const Vec sink = load(logs + row);
        top = hn::Max(top, sink);
        rescale = exp(hn::Sub(load(key_max + row), top));
        sum = hn::MulAdd(sum, rescale, exp(hn::Sub(sink, top)));
      }
      const Vec inverse = hn::IfThenZeroElse(hn::Eq(sum, zero()), hn::Div(splat(1), sum));
      store(hn::Mul(rescale, inverse), factors + row);
      store(top, max + row);
      store(inverse, inverse_sum + row);
      if (present(problem.lse)) store(hn::Add(top, log(sum)), logs + row);
    }
    if (!present(problem.lse)) return;
    float* starts[kMaxPanelRows];
    rows.locate(problem.lse, starts);
    for (int row = 0; row < rows.count(); ++row) *starts[row] = logs[row];
  }
};

inline void write_rows(const Tensor& out, const Rows& rows, const float* values, int64_t stride) {
  std::byte* starts[kMaxPanelRows];
  rows.locate(out, starts);
  for (int row = 0; row < rows.count(); ++row) {
    write_floats(values + row * stride, starts[row], out.dtype, out.strides[3], out.shape[3]);
  }
}

// Writes the results of some rows, at most kMaxPanelRows, from the task's folded segments.
inline void finish_folded(const AttentionProblem& problem, const Rows& rows,
                          const Partial<double>& total, const Scratch& scratch,
                          Normaliser& normaliser) {
  float max[kMaxPanelRows] = {};
  float sum[kMaxPanelRows] = {};
  for (int row = 0; row < rows.count(); ++row) {
    max[row] = total.max[rows.first() + row];
    sum[row] = static_cast<float>(total.sum[rows.first() + row]);
  }
  normaliser.prepare(problem, rows, max, sum);
  for (int row = 0; row < rows.count(); ++row) {
    const double* sums = total.values + (rows.first() + row) * total.stride;
    float* values = scratch.segment.values + row * total.stride;
    for (int64_t i = 0; i < total.stride; ++i) values[i] = static_cast<float>(sums[i]);
    for (int64_t i = 0; i < total.stride; i += kLanes) {
      store(scale_output(load(values + i), splat(normaliser.factors[row])), values + i);
    }
  }
  write_rows(problem.out, rows, scratch.segment.values, total.stride);
}

SOFTLANE_END_ISA
