// Floats of 16 bits and fewer, converted by their definition. For the references: slow and plain.
#pragma once

#include <cstdint>

namespace softlane::detail {

// A sign, an exponent and a fraction, as in IEEE 754.
struct ShortFloat {
  int exponent_bits;
  int fraction_bits;
  // Without it, the top exponent holds numbers too, and only the pattern of all ones is NaN.
  bool has_infinity = true;

  [[nodiscard]] double decode(uint16_t bits) const;

  // Rounds to nearest even. What is too large becomes infinity, or NaN if there is no infinity.
  [[nodiscard]] uint16_t encode(double value) const;
};

inline constexpr ShortFloat kF16{5, 10};
inline constexpr ShortFloat kBF16{8, 7};
inline constexpr ShortFloat kE4M3{4, 3, false};
inline constexpr ShortFloat kE5M2{5, 2};

}  // namespace softlane::detail
