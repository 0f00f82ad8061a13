// fp8 with 5 bits of exponent and 2 of mantissa: the upper half of an f16.
#pragma once

#include "formats/encoding.h"

SOFTLANE_BEGIN_ISA

template <>
class Format<SOFTLANE_F8_E5M2> {
 public:
  HWY_INLINE explicit Format(const std::byte* group)
      : bytes_(reinterpret_cast<const int8_t*>(group)) {}

  HWY_INLINE Vec operator[](int v) const {
    const hn::RebindToSigned<Shorts> d;
    const auto codes =
        hn::PromoteTo(d, hn::LoadU(hn::Rebind<int8_t, Floats>(), bytes_ + v * kLanes));
    return from_f16_bits(hn::ShiftLeft<8>(hn::BitCast(kShorts, codes)));
  }

  HWY_INLINE static void encode(const float* x, std::byte* group) {
    encode_fp8<2>(x, group, /*infinity=*/0x7C, /*nan=*/0x7E);
  }

 private:
  const int8_t* bytes_;
};

SOFTLANE_END_ISA
