// First passes that apply a mask to a copy of x, so that the other passes need not know of it.
// Each returns the vector at [line, i] of that copy.
#pragma once

#include <bit>

#include "kernels/softmax/staging.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

template <bool true_hides>
struct HideByFlags {
  HWY_INLINE Vec operator()(int64_t line, int64_t i) const {
    const IntVec wide =
        hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, Floats>(), flags[line] + i));
    const Mask is_false = hn::RebindMask(kFloats, hn::Eq(wide, hn::Zero(kInts)));
    const Vec values = load(x[line] + i);
    const Vec seen = true_hides ? hn::IfThenElse(is_false, values, splat(hidden))
                                : hn::IfThenElse(is_false, splat(hidden), values);
    store(seen, to[line] + i);
    return seen;
  }

  FloatLines x;
  FlagLines flags;
  FloatLines to;
  float hidden;
};

// Adds a float mask to x before the scale, and gathers what shows whether that was harmless.
struct HideByAdding {
  HWY_INLINE Vec operator()(int64_t line, int64_t i) {
    const Vec values = load(in.x[line] + i);
    const Vec mask = load(in.mask[line] + i);
    const WordVec bits = hn::BitCast(kWords, mask);
    // Doubling drops the sign, and taking 1 off makes 0 the largest.
    least = hn::Min(least, hn::Sub(hn::Add(bits, bits), hn::Set(kWords, 1)));
    largest = hn::Max(largest, hn::BitCast(kInts, hn::Abs(values)));
    const Vec sum = hn::Add(values, mask);
    store(sum, to[line] + i);
    return sum;
  }

  // The smallest size among the mask's values other than 0.
  [[nodiscard]] float least_mask() const {
    const uint32_t doubled = hn::GetLane(hn::MinOfLanes(kWords, least));
    return doubled == UINT32_MAX ? kInfinity : std::bit_cast<float>(doubled / 2 + 1);
  }
  // NaN if any is.
  [[nodiscard]] float largest_x() const {
    return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, largest)));
  }

  Inputs in;
  FloatLines to;
  WordVec least;
  IntVec largest;
};

}  // namespace softmax
SOFTLANE_END_ISA
