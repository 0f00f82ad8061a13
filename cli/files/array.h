// An array that owns its elements: row-major, in this machine's byte order.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "softlane/softlane.hpp"

namespace softlane::cli {

using Shape = std::vector<int64_t>;

// Fails for a shape that no array can have.
int64_t element_count(const Shape& shape);

// "[2, 3]"
std::string to_text(const Shape& shape);

// The coordinates of element number `index`.
Shape coordinates(int64_t index, const Shape& shape);

Shape shape_of(const Tensor& tensor);

// `shape` with another size for its last axis.
Shape with_last(Shape shape, int64_t size);

// The size of the axis `back` places before the last; 1 if there is no such axis.
inline int64_t from_end(const Tensor& tensor, int back) {
  return back < tensor.rank ? tensor.shape[tensor.rank - 1 - back] : 1;
}

class Array {
 public:
  Array() = default;                                                 // an absent tensor
  explicit Array(Shape shape, softlane_dtype dtype = SOFTLANE_F32);  // zeros
  Array(Shape shape, const std::vector<double>& values, softlane_dtype dtype = SOFTLANE_F32);
  static Array copy_of(const Tensor& tensor);

  explicit operator bool() const { return dtype_ != SOFTLANE_NONE; }
  operator Tensor() const { return *this ? view(bytes_.data(), dtype_, shape_) : Tensor{}; }

  [[nodiscard]] softlane_dtype dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape_.size()); }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t from_end(int back) const { return cli::from_end(*this, back); }
  [[nodiscard]] std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }
  [[nodiscard]] char* data() { return bytes_.data(); }

  [[nodiscard]] double operator[](int64_t index) const;
  void set(int64_t index, double value);
  [[nodiscard]] Array converted(softlane_dtype dtype) const;

 private:
  Shape shape_;
  softlane_dtype dtype_ = SOFTLANE_NONE;
  int64_t size_ = 0;
  std::vector<char> bytes_;
};

// The part of `tensor` from `begin` up to `end`, on the axis `back` places before the last.
Tensor slice(Tensor tensor, int back, int64_t begin, int64_t end);

}  // namespace softlane::cli
