#include "cli/files/array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "cli/files/failure.h"

namespace softlane::cli {
namespace {

// A half's bits, moved to where a float keeps them, stand for its value times this.
constexpr float kHalfInFloat = 0x1p-112F;
constexpr int kHalfShift = 13;
constexpr uint32_t kHalfInfinity = 0x7C00;

uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

float from_half(uint16_t half) {
  const uint32_t magnitude = half & 0x7FFFU;
  const uint32_t bits = magnitude << kHalfShift;
  const float value = magnitude >= kHalfInfinity ? std::bit_cast<float>(bits | 0x7F800000U)
                                                 : std::bit_cast<float>(bits) / kHalfInFloat;
  return half == magnitude ? value : -value;
}

uint16_t to_half(float value) {
  if (std::isnan(value)) return 0x7E00;
  const auto bits = std::bit_cast<uint32_t>(std::abs(value) * kHalfInFloat);
  const uint32_t magnitude = std::min(shift_to_nearest_even(bits, kHalfShift), kHalfInfinity);
  return static_cast<uint16_t>(magnitude | (std::signbit(value) ? 0x8000U : 0U));
}

float from_bfloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_bfloat(float value) {
  if (std::isnan(value)) return 0x7FC0;
  return static_cast<uint16_t>(shift_to_nearest_even(std::bit_cast<uint32_t>(value), 16));
}

template <class T>
T load(const char* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof value, sizeof value);
  return value;
}

template <class T>
void store(char* data, int64_t index, T value) {
  std::memcpy(data + index * sizeof value, &value, sizeof value);
}

}  // namespace

int64_t element_count(const Shape& shape) {
  if (shape.size() > SOFTLANE_MAX_RANK) {
    fail("has ", shape.size(), " axes; the limit is ", SOFTLANE_MAX_RANK);
  }
  // Empty axes are left out of the product, so that the strides fit too.
  constexpr int64_t kMostElements = std::numeric_limits<int64_t>::max() / sizeof(double);
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || size > kMostElements / count) fail("no array has the shape ", to_text(shape));
    count *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

std::string to_text(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return '[' + text + ']';
}

Shape coordinates(int64_t index, const Shape& shape) {
  Shape result(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    result[axis] = index % shape[axis];
  }
  return result;
}

Shape shape_of(const Tensor& tensor) { return {tensor.shape, tensor.shape + tensor.rank}; }

Shape with_last(Shape shape, int64_t size) {
  if (!shape.empty()) shape.back() = size;
  return shape;
}

Array::Array(Shape shape, softlane_dtype dtype)
    : shape_(std::move(shape)),
      dtype_(dtype),
      size_(element_count(shape_)),
      bytes_(size_ * softlane_dtype_size(dtype)) {}

Array::Array(Shape shape, const std::vector<double>& values, softlane_dtype dtype)
    : Array(std::move(shape), dtype) {
  for (int64_t i = 0; i < size_; ++i) set(i, values.at(i));
}

Array Array::copy_of(const Tensor& tensor) {
  if (tensor.dtype == SOFTLANE_NONE) return {};
  Array array(shape_of(tensor), tensor.dtype);
  const auto size = static_cast<int64_t>(softlane_dtype_size(tensor.dtype));
  for (int64_t i = 0; i < array.size(); ++i) {
    int64_t offset = 0;
    for (int64_t axis = tensor.rank, rest = i; axis-- > 0; rest /= tensor.shape[axis]) {
      offset += rest % tensor.shape[axis] * tensor.strides[axis];
    }
    std::memcpy(array.data() + i * size, static_cast<char*>(tensor.data) + offset * size, size);
  }
  return array;
}

double Array::operator[](int64_t index) const {
  const char* data = bytes_.data();
  switch (dtype_) {
    case SOFTLANE_F32:
      return load<float>(data, index);
    case SOFTLANE_F16:
      return from_half(load<uint16_t>(data, index));
    case SOFTLANE_BF16:
      return from_bfloat(load<uint16_t>(data, index));
    case SOFTLANE_BOOL:
      return data[index] != 0 ? 1 : 0;
    case SOFTLANE_I8:
      return load<int8_t>(data, index);
    case SOFTLANE_I32:
      return load<int32_t>(data, index);
    case SOFTLANE_I64:
      return static_cast<double>(load<int64_t>(data, index));
    default:
      return load<double>(data, index);
  }
}

void Array::set(int64_t index, double value) {
  char* data = bytes_.data();
  switch (dtype_) {
    case SOFTLANE_F32:
      return store(data, index, static_cast<float>(value));
    case SOFTLANE_F16:
      return store(data, index, to_half(static_cast<float>(value)));
    case SOFTLANE_BF16:
      return store(data, index, to_bfloat(static_cast<float>(value)));
    case SOFTLANE_BOOL:
      return store(data, index, value != 0);
    case SOFTLANE_I8:
      return store(data, index, static_cast<int8_t>(value));
    case SOFTLANE_I32:
      return store(data, index, static_cast<int32_t>(value));
    case SOFTLANE_I64:
      return store(data, index, static_cast<int64_t>(value));
    default:
      return store(data, index, value);
  }
}

Array Array::converted(softlane_dtype dtype) const {
  Array result(shape_, dtype);
  for (int64_t i = 0; i < size_; ++i) result.set(i, (*this)[i]);
  return result;
}

Tensor slice(Tensor tensor, int back, int64_t begin, int64_t end) {
  const int axis = tensor.rank - 1 - back;
  const auto element = static_cast<int64_t>(softlane_dtype_size(tensor.dtype));
  tensor.data = static_cast<char*>(tensor.data) + begin * tensor.strides[axis] * element;
  tensor.shape[axis] = end - begin;
  return tensor;
}

}  // namespace softlane::cli
