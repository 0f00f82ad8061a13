#include "ops/position/kernels.h"

#include <cassert>
#include <numbers>

#include "simd/lines.h"

SOFTLANE_BEGIN_ISA
namespace {

// Exact for sizes below 2^51.
double nearest_integer(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

// The coefficient of r^power in the Taylor series of sin(r pi / 2) or cos(r pi / 2).
consteval float taylor(int power) {
  double term = power / 2 % 2 == 0 ? 1 : -1;
  for (int k = 1; k <= power; ++k) term *= std::numbers::pi / 2 / k;
  return static_cast<float>(term);
}

// Whole quarter turns are taken off in f64. In f32, an angle near 10^6 would be off by up to 0.03.
// The rest, at most an eighth of a turn, goes through Taylor polynomials in f32, which err by
// 1.5 * 2^-23 with its own rounding. A rotation's products and sum add 2^-23.
void make_angles(const double* rates, int64_t position, const Angles& angles) {
  assert(angles.stride % kPairPadding == 0);
  const auto steps = static_cast<double>(position);
  float* rests = angles.cos;
  float* quadrants = angles.sin;
  const int64_t pairs = angles.stride;
  for (int64_t i = 0; i < pairs; ++i) {
    const double quarters = steps * rates[i];
    const double whole = nearest_integer(quarters);
    rests[i] = static_cast<float>(quarters - whole);
    quadrants[i] = static_cast<float>(whole - 4 * nearest_integer(whole * 0.25));
  }
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const Vec r = load(rests + i);
    const Vec r2 = hn::Mul(r, r);
    Vec sin = hn::MulAdd(splat(taylor(9)), r2, splat(taylor(7)));
    sin = hn::MulAdd(sin, r2, splat(taylor(5)));
    sin = hn::MulAdd(sin, r2, splat(taylor(3)));
    sin = hn::MulAdd(r, splat(taylor(1)), hn::Mul(hn::Mul(sin, r2), r));
    Vec cos = hn::MulAdd(splat(taylor(10)), r2, splat(taylor(8)));
    cos = hn::MulAdd(cos, r2, splat(taylor(6)));
    cos = hn::MulAdd(cos, r2, splat(taylor(4)));
    cos = hn::MulAdd(cos, r2, splat(taylor(2)));
    cos = hn::MulAdd(cos, r2, splat(1));

    const IntVec quadrant = hn::ConvertTo(kInts, load(quadrants + i));
    const Mask odd = hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(kInts, 1)));
    const Mask half = hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(kInts, 2)));
    const Vec turned_cos = hn::IfThenElse(odd, hn::Neg(sin), cos);
    const Vec turned_sin = hn::IfThenElse(odd, cos, sin);
    store(hn::IfThenElse(half, hn::Neg(turned_cos), turned_cos), angles.cos + i);
    store(hn::IfThenElse(half, hn::Neg(turned_sin), turned_sin), angles.sin + i);
  }
}

void read_angles(const RowView& cos, const RowView& sin, int64_t pairs, const Angles& angles) {
  assert(pairs <= angles.stride);
  read_floats(cos.data, cos.dtype, cos.column_stride, angles.cos, pairs);
  read_floats(sin.data, sin.dtype, sin.column_stride, angles.sin, pairs);
}

struct Pairs {
  Vec first;
  Vec second;
};

HWY_INLINE Pairs turned(Pairs x, Vec cos, Vec sin) {
  return {hn::NegMulAdd(x.second, sin, hn::Mul(x.first, cos)),
          hn::MulAdd(x.first, sin, hn::Mul(x.second, cos))};
}

// `to` may be `from`.
template <bool interleaved>
HWY_INLINE void rotate_row(const float* from, float* to, int64_t pairs, Angles angles) {
  if (pairs < kLanes) {
    const int64_t step = interleaved ? 2 : 1;
    const int64_t partner = interleaved ? 1 : pairs;
    const Pairs y = turned({load_some(from, pairs, step), load_some(from + partner, pairs, step)},
                           load_some(angles.cos, pairs), load_some(angles.sin, pairs));
    store_some(y.first, to, pairs, step);
    store_some(y.second, to + partner, pairs, step);
    return;
  }
  const auto turned_at = [&](int64_t i) SOFTLANE_LAMBDA {
    Pairs x;
    if constexpr (interleaved) {
      hn::LoadInterleaved2(kFloats, from + 2 * i, x.first, x.second);
    } else {
      x = {load(from + i), load(from + pairs + i)};
    }
    return turned(x, load(angles.cos + i), load(angles.sin + i));
  };
  const auto store_at = [&](int64_t i, Pairs y) SOFTLANE_LAMBDA {
    if constexpr (interleaved) {
      hn::StoreInterleaved2(y.first, y.second, kFloats, to + 2 * i);
    } else {
      store(y.first, to + i);
      store(y.second, to + pairs + i);
    }
  };
  // The last vector overlaps the one before, so it is read before that is written.
  const int64_t last = pairs - kLanes;
  const Pairs tail = turned_at(last);
  for (int64_t i = 0; i < last; i += kLanes) store_at(i, turned_at(i));
  store_at(last, tail);
}

void rotate(const RopeTile& given, const Angles& angles, float* spare) {
  assert(2 * given.pairs <= given.dim && given.pairs <= angles.stride);
  const RopeTile tile = given;
  const FloatLines copy{spare, tile.dim};
  const FloatLines x = plain_lines(tile.x, tile.tokens, tile.dim, copy);
  const FloatLines out = tile.out.is_plain() ? lines_of<float>(tile.out) : copy;
  const int64_t turning = 2 * tile.pairs;
  for (int64_t token = 0; token < tile.tokens; ++token) {
    tile.interleaved ? rotate_row<true>(x[token], out[token], tile.pairs, angles.of(token))
                     : rotate_row<false>(x[token], out[token], tile.pairs, angles.of(token));
    if (turning < tile.dim && out.data != x.data) {
      convert(x[token] + turning, 1, out[token] + turning, 1, tile.dim - turning);
    }
  }
  if (!tile.out.is_plain()) write_lines(copy, tile.tokens, tile.dim, tile.out);
}

void write_sinusoid(const Angles& angles, const RowView& out, int64_t dim, float* spare) {
  assert(dim <= 2 * angles.stride && angles.stride % kPairPadding == 0);
  for (int64_t i = 0; i < angles.stride; i += kLanes) {
    hn::StoreInterleaved2(load(angles.sin + i), load(angles.cos + i), kFloats, spare + 2 * i);
  }
  write_floats(spare, out.data, out.dtype, out.column_stride, dim);
}

constexpr PositionKernels kPositionKernels{make_angles, read_angles, rotate, write_sinusoid};

}  // namespace
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(PositionKernels, kPositionKernels)
