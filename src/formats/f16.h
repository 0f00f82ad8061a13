// IEEE 754 half precision.
#pragma once

#include "formats/format.h"

SOFTLANE_BEGIN_ISA

template <>
class Format<SOFTLANE_F16> : public PlainFormat<F16> {
 public:
  HWY_INLINE explicit Format(const std::byte* group) : PlainFormat(group) {}
};

SOFTLANE_END_ISA
