#include "core/short_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace softlane::detail {
namespace {

int bias(const ShortFloat& format) { return (1 << (format.exponent_bits - 1)) - 1; }
int sign_bit(const ShortFloat& format) {
  return 1 << (format.exponent_bits + format.fraction_bits);
}

// The lowest pattern that is not a finite number.
int overflow(const ShortFloat& format) {
  return sign_bit(format) - (format.has_infinity ? 1 << format.fraction_bits : 1);
}

}  // namespace

double ShortFloat::decode(uint16_t bits) const {
  const int magnitude = bits & (sign_bit(*this) - 1);
  const int exponent = magnitude >> fraction_bits;
  const int fraction = magnitude & ((1 << fraction_bits) - 1);
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  double size = std::ldexp(significand, std::max(exponent, 1) - bias(*this) - fraction_bits);
  if (magnitude >= overflow(*this)) {
    size = fraction == 0 ? std::numeric_limits<double>::infinity() : std::nan("");
  }
  return bits != magnitude ? -size : size;
}

uint16_t ShortFloat::encode(double value) const {
  int bits = overflow(*this);
  if (std::isnan(value)) {
    bits |= 1 << (fraction_bits - 1);
  } else if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - bias(*this));
    const double significand = std::rint(std::ldexp(std::abs(value), fraction_bits - exponent));
    // The significand's leading bit carries into the exponent, as does a rounding overflow.
    bits = std::min(
        bits, ((exponent + bias(*this) - 1) << fraction_bits) + static_cast<int>(significand));
  }
  return static_cast<uint16_t>(bits | (std::signbit(value) ? sign_bit(*this) : 0));
}

}  // namespace softlane::detail
