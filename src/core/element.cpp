#include "core/element.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace softlane::detail {
namespace {

// A 16-bit IEEE-style format: a sign, an exponent, and `fraction_bits` of fraction.
struct ShortFloat {
  int fraction_bits;

  [[nodiscard]] int top_exponent() const { return (1 << (15 - fraction_bits)) - 1; }
  [[nodiscard]] int bias() const { return top_exponent() / 2; }

  [[nodiscard]] double decode(uint16_t bits) const {
    const int exponent = (bits & 0x7FFF) >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    double size = std::ldexp(significand, std::max(exponent, 1) - bias() - fraction_bits);
    if (exponent == top_exponent()) {
      size = fraction == 0 ? std::numeric_limits<double>::infinity() : std::nan("");
    }
    return (bits & 0x8000) != 0 ? -size : size;
  }

  [[nodiscard]] uint16_t encode(double value) const {
    const int infinity = top_exponent() << fraction_bits;
    int bits = infinity;
    if (std::isnan(value)) {
      bits |= 1 << (fraction_bits - 1);
    } else if (std::abs(value) < std::ldexp(1.0, bias() + 1)) {
      const int exponent = std::max(std::ilogb(value), 1 - bias());
      const double significand = std::rint(std::ldexp(std::abs(value), fraction_bits - exponent));
      // The significand's leading bit carries into the exponent, as does a rounding overflow.
      bits = ((exponent + bias() - 1) << fraction_bits) + static_cast<int>(significand);
    }
    return static_cast<uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
  }
};

constexpr ShortFloat kF16{10};
constexpr ShortFloat kBF16{7};

template <class T>
T& element(const Tensor& tensor, int64_t offset) {
  return static_cast<T*>(tensor.data)[offset];
}

}  // namespace

double load_element(const Tensor& tensor, int64_t offset) {
  switch (tensor.dtype) {
    case SOFTLANE_F32:
      return element<float>(tensor, offset);
    case SOFTLANE_F64:
      return element<double>(tensor, offset);
    case SOFTLANE_F16:
      return kF16.decode(element<uint16_t>(tensor, offset));
    case SOFTLANE_BF16:
      return kBF16.decode(element<uint16_t>(tensor, offset));
    case SOFTLANE_I8:
      return element<int8_t>(tensor, offset);
    case SOFTLANE_BOOL:
      return element<uint8_t>(tensor, offset) != 0 ? 1 : 0;
    default:
      return static_cast<double>(load_index(tensor, offset));
  }
}

void store_element(const Tensor& tensor, int64_t offset, double value) {
  if (tensor.dtype == SOFTLANE_F32) {
    element<float>(tensor, offset) = static_cast<float>(value);
  } else if (tensor.dtype == SOFTLANE_F64) {
    element<double>(tensor, offset) = value;
  } else {
    element<uint16_t>(tensor, offset) = (tensor.dtype == SOFTLANE_F16 ? kF16 : kBF16).encode(value);
  }
}

}  // namespace softlane::detail
