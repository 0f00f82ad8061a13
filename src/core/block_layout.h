// ggml's block types, described as data for the references. The kernels do not use this.
//
//   [ scale: f16 ][ minimum: f16 ][ fifth bits: 4 bytes ][ codes ]
//
// Only some types have the two middle fields. An element is scale * level(code) + minimum. q8_0 has
// a signed byte for each code. In the others, byte i holds the low four bits of codes i and i + 16,
// the former in its low half, and bit i of the fifth bits belongs to code i. All is little-endian.
#pragma once

#include <array>
#include <cstdint>

#include "formats/dtypes.h"

namespace softlane::detail::reference {

struct BlockLayout {
  int code_bits;
  bool has_minimum;

  [[nodiscard]] constexpr int fifth_bits_at() const { return has_minimum ? 4 : 2; }
  [[nodiscard]] constexpr int codes_at() const {
    return fifth_bits_at() + (code_bits == 5 ? 4 : 0);
  }
};

constexpr BlockLayout block_layout(DType dtype) {
  const bool five = dtype == SOFTLANE_Q5_0 || dtype == SOFTLANE_Q5_1;
  const int short_code = five ? 5 : 4;
  return {dtype == SOFTLANE_Q8_0 ? 8 : short_code,
          dtype == SOFTLANE_Q4_1 || dtype == SOFTLANE_Q5_1};
}

inline constexpr std::array<int, 16> kNonLinearLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};

constexpr int level_of(DType dtype, int code) {
  if (dtype == SOFTLANE_Q8_0) return code < 128 ? code : code - 256;
  if (dtype == SOFTLANE_IQ4_NL) return kNonLinearLevels[code];
  const BlockLayout layout = block_layout(dtype);
  return layout.has_minimum ? code : code - (1 << (layout.code_bits - 1));
}

}  // namespace softlane::detail::reference
