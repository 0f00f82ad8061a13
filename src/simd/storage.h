// Moves vectors of f32 to and from memory of each storage type: float, F16, BF16 and int8_t.
// Narrowing rounds to nearest even. Highway 1.0.3's conversions truncate, and lose infinities.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "core/tensor.h"
#include "simd/target.h"

SOFTLANE_BEGIN_ISA

using Shorts = hn::Rebind<uint16_t, Floats>;
using ShortVec = hn::Vec<Shorts>;
inline constexpr Shorts kShorts;

HWY_INLINE WordVec load_shorts(const void* from) {
  return hn::PromoteTo(kWords, hn::LoadU(kShorts, static_cast<const uint16_t*>(from)));
}

HWY_INLINE void store_shorts(WordVec words, void* to) {
  hn::StoreU(hn::DemoteTo(kShorts, hn::BitCast(kInts, words)), kShorts, static_cast<uint16_t*>(to));
}

// Shifts right by `bits`, rounding to nearest even.
template <int bits>
HWY_INLINE WordVec shift_rounding(WordVec words) {
  const WordVec odd = hn::And(hn::ShiftRight<bits>(words), hn::Set(kWords, 1));
  return hn::ShiftRight<bits>(hn::Add(hn::Add(words, odd), hn::Set(kWords, (1 << (bits - 1)) - 1)));
}

HWY_INLINE WordVec select_words(Mask mask, WordVec yes, WordVec no) {
  return hn::IfThenElse(hn::RebindMask(kWords, mask), yes, no);
}

HWY_INLINE Vec load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vec x, float* to) { hn::StoreU(x, kFloats, to); }

HWY_INLINE Vec load(const BF16* from) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(load_shorts(from)));
}

HWY_INLINE void store(Vec x, BF16* to) {
  const WordVec rounded = shift_rounding<16>(hn::BitCast(kWords, x));
  store_shorts(select_words(hn::Eq(x, x), rounded, hn::Set(kWords, 0x7FC0)), to);
}

HWY_INLINE Vec load(const int8_t* from) {
  return hn::ConvertTo(kFloats,
                       hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, Floats>(), from)));
}

#if defined(SOFTLANE_TARGET_AVX512)

HWY_INLINE Vec from_f16_bits(ShortVec bits) { return Vec{_mm512_maskz_cvtph_ps(0xFFFF, bits.raw)}; }
HWY_INLINE void store(Vec x, F16* to) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm512_maskz_cvtps_ph(0xFFFF, x.raw, _MM_FROUND_TO_NEAREST_INT));
}

#elif defined(SOFTLANE_TARGET_AVX2)

HWY_INLINE Vec from_f16_bits(ShortVec bits) { return Vec{_mm256_cvtph_ps(bits.raw)}; }
HWY_INLINE void store(Vec x, F16* to) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT));
}

#elif defined(SOFTLANE_TARGET_NEON)

HWY_INLINE Vec from_f16_bits(ShortVec bits) {
  return Vec(vcvt_f32_f16(vreinterpret_f16_u16(bits.raw)));
}
HWY_INLINE void store(Vec x, F16* to) {
  vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(x.raw)));
}

#else

inline constexpr uint32_t kF16Rebias = (127 - 15) << 23;

HWY_INLINE Vec from_f16_bits(ShortVec halves) {
  const WordVec bits = hn::PromoteTo(kWords, halves);
  const WordVec size = hn::And(bits, hn::Set(kWords, 0x7FFF));
  const Vec count = hn::ConvertTo(kFloats, hn::BitCast(kInts, size));
  const WordVec subnormal = hn::BitCast(kWords, hn::Mul(count, splat(0x1p-24F)));
  // The top exponent, of infinity and NaN, is moved twice to become f32's top exponent.
  const WordVec rebias = select_words(hn::Lt(count, splat(0x7C00)), hn::Set(kWords, kF16Rebias),
                                      hn::Set(kWords, 2 * kF16Rebias));
  const WordVec normal = hn::Add(hn::ShiftLeft<13>(size), rebias);
  const WordVec sign = hn::ShiftLeft<16>(hn::Xor(bits, size));
  return hn::BitCast(kFloats,
                     hn::Or(sign, select_words(hn::Lt(count, splat(0x400)), subnormal, normal)));
}

HWY_INLINE void store(Vec x, F16* to) {
  const Vec size = hn::Abs(x);
  // Next to 1/2, f32's step is f16's subnormal step, so the addition does the rounding.
  const WordVec subnormal =
      hn::Sub(hn::BitCast(kWords, hn::Add(size, splat(0.5F))), hn::BitCast(kWords, splat(0.5F)));
  WordVec bits =
      shift_rounding<13>(hn::Sub(hn::BitCast(kWords, size), hn::Set(kWords, kF16Rebias)));
  bits = select_words(hn::Lt(size, splat(0x1p-14F)), subnormal, bits);
  bits = select_words(hn::Lt(size, splat(0x1p16F)), bits, hn::Set(kWords, 0x7C00));
  bits = select_words(hn::Eq(x, x), bits, hn::Set(kWords, 0x7E00));
  store_shorts(hn::Or(bits, hn::ShiftRight<16>(hn::BitCast(kWords, hn::Xor(x, size)))), to);
}

#endif

HWY_INLINE Vec load(const F16* from) { return from_f16_bits(hn::LoadU(kShorts, &from->bits)); }

// The first `count` lanes, 0 to kLanes, from elements `stride` apart; the others are 0.
// No other byte is touched.
template <class T>
HWY_INLINE Vec load_some(const T* from, int64_t count, int64_t stride = 1) {
  T elements[kLanes] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) elements[lane] = from[lane * stride];
  }
  return load(elements);
}

template <class T>
HWY_INLINE void store_some(Vec x, T* to, int64_t count, int64_t stride = 1) {
  T elements[kLanes];
  store(x, elements);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) to[lane * stride] = elements[lane];
  }
}

// Copies `count` elements from one storage type and stride to another. The two do not overlap.
template <class From, class To>
HWY_INLINE void convert(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                        int64_t count) {
  if (from_stride == 1 && to_stride == 1 && count >= kLanes) {
    for (int64_t i = 0; i < count - kLanes; i += kLanes) store(load(from + i), to + i);
    store(load(from + count - kLanes), to + count - kLanes);
    return;
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t some = std::min<int64_t>(kLanes, count - i);
    store_some(load_some(from + i * from_stride, some, from_stride), to + i * to_stride, some,
               to_stride);
  }
}

// Returns visit(T{}) for the storage type T of a float dtype.
template <class Visit>
HWY_INLINE auto with_float_type(DType dtype, const Visit& visit) {
  if (dtype == SOFTLANE_F16) return visit(F16{});
  if (dtype == SOFTLANE_BF16) return visit(BF16{});
  if (dtype != SOFTLANE_F32) __builtin_trap();  // other stored types are read through formats/
  return visit(float{});
}

// convert() for a float dtype known only at run time.
inline void read_floats(const void* from, DType dtype, int64_t stride, float* to, int64_t count) {
  with_float_type(dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
    convert(static_cast<const T*>(from), stride, to, 1, count);
  });
}

inline void write_floats(const float* from, void* to, DType dtype, int64_t stride, int64_t count) {
  with_float_type(dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
    convert(from, 1, static_cast<T*>(to), stride, count);
  });
}

SOFTLANE_END_ISA
