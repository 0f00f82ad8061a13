// IEEE 754 single precision.
#pragma once

#include "formats/format.h"

SOFTLANE_BEGIN_ISA

template <>
class Format<SOFTLANE_F32> : public PlainFormat<float> {
 public:
  HWY_INLINE explicit Format(const std::byte* group) : PlainFormat(group) {}
};

SOFTLANE_END_ISA
