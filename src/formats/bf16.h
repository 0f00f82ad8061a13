// bfloat16: the upper half of an f32.
#pragma once

#include "formats/format.h"

SOFTLANE_BEGIN_ISA

template <>
class Format<SOFTLANE_BF16> : public PlainFormat<BF16> {
 public:
  HWY_INLINE explicit Format(const std::byte* group) : PlainFormat(group) {}
};

SOFTLANE_END_ISA
