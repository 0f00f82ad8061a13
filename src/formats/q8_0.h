// ggml's q8_0: | f16 scale | 32 signed bytes |. An element is scale * code.
#pragma once

#include "formats/codes.h"

SOFTLANE_BEGIN_ISA

template <>
class Format<SOFTLANE_Q8_0> {
 public:
  HWY_INLINE explicit Format(const std::byte* group) : group_(group), scale_(splat_f16(group)) {}

  HWY_INLINE Vec operator[](int v) const {
    return hn::Mul(load(reinterpret_cast<const int8_t*>(group_ + 2) + v * kLanes), scale_);
  }

 private:
  const std::byte* group_;
  Vec scale_;
};

SOFTLANE_END_ISA
