// fp8 with 4 bits of exponent and 3 of mantissa. It has no infinity; all seven bits set is NaN.
#pragma once

#include "formats/encoding.h"

SOFTLANE_BEGIN_ISA

template <>
class Format<SOFTLANE_F8_E4M3> {
 public:
  HWY_INLINE explicit Format(const std::byte* group)
      : bytes_(reinterpret_cast<const int8_t*>(group)) {}

  HWY_INLINE Vec operator[](int v) const {
    const hn::RebindToSigned<Shorts> d;
    const auto codes =
        hn::PromoteTo(d, hn::LoadU(hn::Rebind<int8_t, Floats>(), bytes_ + v * kLanes));
    // As an f16 of 1/256 the value. The shift leaves a copy of the sign in the exponent's top bit,
    // which must be 1 for NaN and else 0: just what a carry out of the seven bits does to it.
    const auto shifted = hn::ShiftLeft<7>(hn::BitCast(kShorts, codes));
    const auto carried =
        hn::And(hn::Add(shifted, hn::Set(kShorts, 0x80)), hn::Set(kShorts, 0x4000));
    return hn::Mul(from_f16_bits(hn::Xor(shifted, carried)), splat(256));
  }

  HWY_INLINE static void encode(const float* x, std::byte* group) {
    encode_fp8<3>(x, group, /*infinity=*/0x7F, /*nan=*/0x7F);
  }

 private:
  const int8_t* bytes_;
};

SOFTLANE_END_ISA
