// First passes that apply a mask to a copy of x, so that the other passes need not know of it.
// Each returns the vector at [line, i] of that copy.
#pragma once

#include <bit>
#include <cmath>
#include <utility>

#include "ops/softmax/kernel/staging.h"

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
    const Vec mask = in_turn(load(in.mask[line] + i));  // or it is loaded for each use
    // Doubling drops the sign, and negating puts the smallest size on top, but leaves 0 below.
    smallest = hn::Max(smallest, hn::Mul(hn::BitCast(kWords, mask), minus_two));
    // Two sums take turns, or each step would wait for the last.
    squares[0] = hn::MulAdd(values, values, squares[0]);
    std::swap(squares[0], squares[1]);
    const Vec sum = hn::Add(values, mask);
    store(sum, to[line] + i);
    return sum;
  }

  // The smallest size among the mask's values other than 0.
  [[nodiscard]] float least_mask() const {
    const uint32_t doubled = -hn::GetLane(hn::MaxOfLanes(kWords, smallest));
    return doubled == 0 ? kInfinity : std::bit_cast<float>(doubled / 2);
  }
  // No x is larger in size, but for rounding. It is NaN or infinite if any x is.
  [[nodiscard]] float x_bound() const {
    const IntVec bits = hn::BitCast(kInts, hn::Abs(hn::Add(squares[0], squares[1])));
    return std::sqrt(std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, bits))));
  }

  Inputs in;
  FloatLines to;
  WordVec smallest = hn::Zero(kWords);
  // Hidden from the compiler, which would make two operations of the product.
  WordVec minus_two = hn::BitCast(kWords, in_turn(hn::BitCast(kFloats, hn::Set(kInts, -2))));
  Vec squares[2] = {splat(0x1p-120F), splat(0x1p-120F)};  // above any square that underflows
};

}  // namespace softmax
SOFTLANE_END_ISA
