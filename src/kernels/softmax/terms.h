// The arithmetic of one element: from x to its score, its term exp(score - max), and its result.
#pragma once

#include "kernels/simd/lines.h"
#include "kernels/simd/math.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

// How a score is made. A bool mask is applied before, by putting an infinity in x.
enum class Score { kPlain, kScaled, kAdded };

// A tile's inputs. A line is a row, or if the rows are across the lanes, a column.
struct Inputs {
  FloatLines x;
  FloatLines mask;  // for Score::kAdded
  float scale;

  // Line k of the result is line `first + k * step` of this.
  [[nodiscard]] Inputs lines(int64_t first, int64_t step) const {
    return {{x[first], x.stride * step}, {mask[first], mask.stride * step}, scale};
  }
};

// max(x, best), and `best` where x is a quiet NaN.
HWY_INLINE Vec larger(Vec x, Vec best) {
#if defined(SOFTLANE_TARGET_NEON)
  return Vec(vmaxnmq_f32(x.raw, best.raw));
#elif defined(SOFTLANE_TARGET_PORTABLE)
  return hn::IfThenElse(hn::Gt(x, best), x, best);
#else
  return hn::Max(x, best);
#endif
}

// Where the mask hides an element, this is -inf or NaN, and `larger` passes over both.
template <Score score>
HWY_INLINE Vec rounded_score(const Inputs& in, int64_t line, int64_t i) {
  const Vec x = load(in.x[line] + i);
  if constexpr (score == Score::kPlain) return x;
  if constexpr (score == Score::kScaled) return hn::Mul(x, splat(in.scale));
  return hn::MulAdd(x, splat(in.scale), load(in.mask[line] + i));
}

// score - max = gap + low. A score's rounding error grows with the score, however near to the
// maximum it is, so that error is recovered exactly as `low`.
struct Exponent {
  Vec gap;
  Vec low;
};

template <Score score>
HWY_INLINE Exponent exponent(const Inputs& in, int64_t line, int64_t i, Vec maximum) {
  const Vec x = load(in.x[line] + i);
  const Vec rounded = rounded_score<score>(in, line, i);
  const Vec gap = hn::Sub(rounded, maximum);
  if constexpr (score == Score::kPlain) return {gap, zero()};
  if constexpr (score == Score::kScaled) return {gap, hn::MulSub(x, splat(in.scale), rounded)};
  // low = scale x + (mask - rounded), where Knuth's two-sum gives the bracket exactly.
  const Vec mask = load(in.mask[line] + i);
  const Vec rest = hn::Sub(mask, rounded);
  const Vec from_mask = hn::Add(rest, rounded);
  const Vec lost = hn::Add(hn::Sub(mask, from_mask), hn::Sub(hn::Sub(from_mask, rest), rounded));
  const Vec low = hn::Add(hn::MulAdd(x, splat(in.scale), rest), lost);
  return {hn::IfThenElse(hn::Eq(mask, splat(-kInfinity)), mask, gap), low};
}

// Beyond this size of the maximum, `low` would leave the polynomial's range.
inline constexpr float kLargestF32Maximum = 0x1p14F;

// Four vectors go through each stage together, since one alone would wait on its own latencies.
inline constexpr int kBatch = 4;

template <class Visit>
HWY_INLINE void for_batch(const Visit& visit) {
  SOFTLANE_UNROLLED
  for (int k = 0; k < kBatch; ++k) visit(k);
}

// Has `x` computed by now. GCC would otherwise finish one vector of a batch before the next.
HWY_INLINE Vec in_turn(Vec x) {
#if defined(SOFTLANE_TARGET_NEON)
  asm volatile("" : "+w"(x.raw));
#elif !defined(SOFTLANE_TARGET_PORTABLE)
  asm volatile("" : "+v"(x.raw));
#endif
  return x;
}

// terms[k] = exp(exponent_of(k)): math.h's exp, taking a low part too. keep(k, value) is given what
// the last pass needs, which is the term, or for a log-softmax its exponent.
template <Score score, bool log, class ExponentOf, class Keep>
HWY_INLINE void make_terms(const ExponentOf& exponent_of, const Keep& keep, Vec (&terms)[kBatch]) {
  const Vec floor = splat(kExpFloor);
  const Vec rounder = splat(kExpRounder);
  Vec rounded[kBatch];
  Vec r[kBatch];
  Vec low[kBatch];
  Vec kept[kBatch];
  for_batch([&](int k) SOFTLANE_LAMBDA {
    const Exponent e = exponent_of(k);
    r[k] = in_turn(at_least(e.gap, floor));
    kept[k] = e.gap;
    if constexpr (score != Score::kPlain) {
      // Far below the maximum `low` may be huge, and beside an infinity it is NaN.
      low[k] = hn::IfThenElseZero(hn::Gt(r[k], floor), e.low);
      kept[k] = hn::Add(e.gap, hn::IfThenElseZero(hn::Eq(e.low, e.low), e.low));
    }
  });
  if constexpr (log) for_batch([&](int k) SOFTLANE_LAMBDA { keep(k, kept[k]); });
  for_batch([&](int k) SOFTLANE_LAMBDA {
    rounded[k] = in_turn(hn::MulAdd(r[k], splat(kLog2E), rounder));
  });
  for_batch([&](int k) SOFTLANE_LAMBDA {
    r[k] = in_turn(hn::MulAdd(r[k], splat(kLog2E), hn::Sub(rounder, rounded[k])));
    if constexpr (score != Score::kPlain) r[k] = hn::MulAdd(low[k], splat(kLog2E), r[k]);
    terms[k] = splat(kExpPolynomial[0]);
  });
  SOFTLANE_UNROLLED
  for (int step = 1; step < 6; ++step) {
    for_batch([&](int k) SOFTLANE_LAMBDA {
      terms[k] = in_turn(hn::MulAdd(terms[k], r[k], splat(kExpPolynomial[step])));
    });
  }
  for_batch([&](int k) SOFTLANE_LAMBDA {
    const IntVec power = hn::ShiftLeft<23>(hn::BitCast(kInts, rounded[k]));
    terms[k] = hn::Mul(terms[k], hn::BitCast(kFloats, power));
    if constexpr (!log) keep(k, terms[k]);
  });
}

// A sum of terms that are not negative. Its error stays within 2^-23 of it, whatever their count.
struct CompensatedSum {
  Vec sum;
  Vec lost;

  HWY_INLINE void add(Vec term) {
    const Vec next = hn::Add(sum, term);
    lost = hn::Add(lost, hn::Sub(term, hn::Sub(next, sum)));
    sum = next;
  }
  [[nodiscard]] HWY_INLINE Vec total() const { return hn::Add(sum, lost); }
};

// What the last pass applies: 1 / sum, or log(sum). A row with nothing visible has a sum of 0, and
// a NaN sum makes its row NaN.
template <bool log>
HWY_INLINE Vec normalizer(Vec sum) {
  sum = hn::IfThenElse(hn::Eq(sum, zero()), splat(1), sum);
  return log ? SOFTLANE_ISA_NAMESPACE::log(sum) : hn::Div(splat(1), sum);
}

template <bool log>
HWY_INLINE Vec normalized(Vec kept, Vec normalizer) {
  // Rounding may put log(sum) a little below the largest exponent, but no result is above 0.
  if constexpr (log) return hn::Sub(kept, at_least(normalizer, kept));
  // Subnormals are slow on some CPUs, so a term that would give one is dropped. Subtracting bits
  // gives 2^-126 / normalizer, or up to 1/8 more. Integer compares leave the FMA units free.
  const IntVec least = hn::Sub(hn::Set(kInts, 0x40000000), hn::BitCast(kInts, normalizer));
  const Mask tiny = hn::RebindMask(kFloats, hn::Lt(hn::BitCast(kInts, kept), least));
  return hn::Mul(hn::IfThenZeroElse(tiny, kept), normalizer);
}

}  // namespace softmax
SOFTLANE_END_ISA
