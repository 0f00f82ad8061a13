// Compiled once per ISA, as a kernel is.
#include "measure/limit_loops.h"

#include "simd/target.h"

SOFTLANE_BEGIN_ISA
namespace {

// Enough chains to hide the latency, with registers left for the operands.
constexpr int kChains = kRegisters - 2;
constexpr int kLineFloats = 16;

template <int count>
HWY_INLINE float total(const Vec (&sums)[count]) {
  Vec sum = zero();
  SOFTLANE_UNROLLED
  for (int i = 0; i < count; ++i) sum = hn::Add(sum, sums[i]);
  return hn::GetLane(hn::SumOfLanes(kFloats, sum));
}

float multiply_add(int64_t steps, float factor) {
  const Vec operand = splat(factor);
  Vec chains[kChains];
  SOFTLANE_UNROLLED
  for (int i = 0; i < kChains; ++i) chains[i] = hn::Iota(kFloats, factor * static_cast<float>(i));
  for (int64_t step = 0; step < steps; ++step) {
    SOFTLANE_UNROLLED
    for (int i = 0; i < kChains; ++i) {
#ifdef SOFTLANE_TARGET_NEON  // whose FMA can overwrite only its addend
      chains[i] = hn::MulAdd(operand, operand, chains[i]);
#else
      chains[i] = hn::MulAdd(chains[i], operand, operand);
#endif
    }
  }
  return total(chains);
}

template <int streams, bool prefetch>
float read_streams(const float* data, int64_t count, int64_t ahead) {
  constexpr int kVectors = 2 * kLineFloats / kLanes;
  const int64_t length = count / streams;
  Vec sums[kVectors];
  SOFTLANE_UNROLLED
  for (int i = 0; i < kVectors; ++i) sums[i] = zero();
  for (int64_t at = 0; at < length; at += 2 * kLineFloats) {
    SOFTLANE_UNROLLED
    for (int stream = 0; stream < streams; ++stream) {
      const float* from = data + stream * length + at;
      if constexpr (prefetch) {
        __builtin_prefetch(from + ahead);
        __builtin_prefetch(from + ahead + kLineFloats);
      }
      SOFTLANE_UNROLLED
      for (int i = 0; i < kVectors; ++i) {
        sums[i] = hn::Or(sums[i], hn::Load(kFloats, from + i * kLanes));
      }
    }
  }
  return total(sums);
}

template <bool prefetch>
float read_by_streams(const float* data, int64_t count, int streams, int64_t ahead) {
  if (streams == 8) return read_streams<8, prefetch>(data, count, ahead);
  if (streams == 4) return read_streams<4, prefetch>(data, count, ahead);
  if (streams == 2) return read_streams<2, prefetch>(data, count, ahead);
  return read_streams<1, prefetch>(data, count, ahead);
}

float read(const float* data, int64_t count, int streams, int64_t ahead) {
  return ahead > 0 ? read_by_streams<true>(data, count, streams, ahead)
                   : read_by_streams<false>(data, count, streams, ahead);
}

constexpr measure::LimitLoops kLimitLoops{2 * kChains * kLanes, multiply_add, read};

}  // namespace
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(measure::LimitLoops, kLimitLoops)
