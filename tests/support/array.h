// Tensors for tests: owned, of any type, and against a guard page.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "softlane/softlane.hpp"
#include "support/random.h"

namespace softlane::test {

using Shape = std::vector<int64_t>;

// Which end of an array touches an unreadable page, so that a stray access there crashes.
enum class Guard { kAfter, kBefore };

// A view that keeps its memory alive. Copies and derived views share the elements.
class Array {
 public:
  Array() = default;
  // Row-major, and filled with 0xFF bytes: NaN in every float type.
  explicit Array(const Shape& shape, softlane_dtype dtype = SOFTLANE_F32,
                 Guard guard = Guard::kAfter);

  static Array of(const Shape& shape, const std::vector<double>& values,
                  softlane_dtype dtype = SOFTLANE_F32);
  // Element number i, in row-major order, is value(i).
  static Array generate(const Shape& shape, const std::function<double(int64_t)>& value,
                        softlane_dtype dtype = SOFTLANE_F32);
  // Nearly normal, and made from integers, so that a seed gives the same bits on every platform.
  static Array normal(const Shape& shape, uint64_t seed, softlane_dtype dtype = SOFTLANE_F32,
                      double deviation = 1);
  // Zeros, with any positive strides. Only the pages that are touched take memory.
  static Array spread(const Shape& shape, const Shape& strides, softlane_dtype dtype);

  operator Tensor() const { return tensor_; }
  [[nodiscard]] bool present() const { return dtype() != SOFTLANE_NONE; }
  [[nodiscard]] int64_t size(int axis) const { return tensor_.shape[axis]; }
  [[nodiscard]] Shape shape() const { return {tensor_.shape, tensor_.shape + tensor_.rank}; }
  [[nodiscard]] softlane_dtype dtype() const { return tensor_.dtype; }
  [[nodiscard]] int64_t size() const;

  [[nodiscard]] double at(const Shape& index) const;
  void set(const Shape& index, double value) const;
  void fill(double value) const;
  // All elements, in row-major order.
  [[nodiscard]] std::vector<double> values() const;
  void assign(const std::vector<double>& values) const;

  [[nodiscard]] Array slice(int axis, int64_t begin, int64_t end, int64_t step = 1) const;
  [[nodiscard]] Array transposed(int axis, int other) const;
  [[nodiscard]] Array reversed(int axis) const;
  // Without `axis`, which is fixed at `index`.
  [[nodiscard]] Array select(int axis, int64_t index) const;
  // By NumPy's rule, with strides of 0. An absent array stays absent.
  [[nodiscard]] Array broadcast(const Shape& shape) const;
  // The same values in new memory, with a random order of axes, gaps, directions and guard page.
  [[nodiscard]] Array scattered(Random& random) const;
  // The same values in new row-major memory.
  [[nodiscard]] Array copy(softlane_dtype dtype, Guard guard = Guard::kAfter) const;
  [[nodiscard]] Array copy() const { return copy(dtype()); }

 private:
  [[nodiscard]] int64_t offset(const Shape& index) const;

  std::shared_ptr<void> memory_;
  Tensor tensor_{};
};

// Equal shapes and bits, except that any NaN equals any other.
testing::AssertionResult same_bits(const Array& actual, const Array& expected);

// Element number i is within bound(i) of `expected`; NaN and infinities must match exactly.
testing::AssertionResult within(const Array& actual, const Array& expected,
                                const std::function<double(int64_t)>& bound);
testing::AssertionResult within(const Array& actual, const Array& expected, double bound);

inline constexpr double kEpsilon = 0x1p-23;

}  // namespace softlane::test
