// ggml's iq4_nl: | f16 scale | 32 nibbles |. An element is scale * kLevels[code].
#pragma once

#include "formats/codes.h"

SOFTLANE_BEGIN_ISA

template <>
class Format<SOFTLANE_IQ4_NL> {
 public:
  alignas(16) static constexpr int8_t kLevels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                     1,    13,   25,  38,  53,  69,  89,  113};

  HWY_INLINE explicit Format(const std::byte* group) : group_(group), scale_(splat_f16(group)) {}

  HWY_INLINE Vec operator[](int v) const {
    const hn::Repartition<int8_t, Floats> bytes;
    const IntVec levels =
        hn::TableLookupBytes(hn::LoadDup128(bytes, kLevels), nibbles(group_ + 2, v));
    return hn::Mul(to_floats(hn::ShiftRight<24>(hn::ShiftLeft<24>(levels))), scale_);
  }

 private:
  const std::byte* group_;
  Vec scale_;
};

SOFTLANE_END_ISA
