// Each SIMD primitive alone, with the bounds that src/simd states. libm is the reference.
#include <cmath>

#include "core/isa.h"
#include "dispatch/kernels.h"
#include "harness/corpus.h"
#include "harness/primitives.h"

namespace softlane::harness {
namespace {

constexpr int64_t kSize = kPrimitiveStep;
constexpr int64_t kCount = 32 * kPrimitiveStep;

float* floats(const Tensor& tensor) { return static_cast<float*>(tensor.data); }

// Element i of `out` is exact(i) on the reference, and what `run` writes on an ISA.
void compute(Trial& t, const Array& out, const std::function<double(int64_t)>& exact,
             const std::function<void(const Primitives&)>& run) {
  if (t.is_reference()) {
    for (int64_t i = 0; i < out.size(); ++i) out.set(i, exact(i));
    return;
  }
  const auto& primitives = detail::kernels_for<Primitives>(detail::resolve_isa(t.context().isa));
  t.call([&] { run(primitives); });
}

// Its inputs are whole numbers from `low` to `high`, times `unit`.
struct Elementary {
  Primitives::Function Primitives::*function;
  double (*exact)(double);
  int64_t low, high;
  double unit;
  double epsilons;            // the relative error allowed,
  double epsilons_per_x = 0;  // and what each unit of |x| adds to it

  void operator()(Trial& t) const {
    const Array& x = t.uniform({kCount}, low, high, SOFTLANE_F32, unit);
    const Array& y = t.output({kCount});
    compute(
        t, y, [&](int64_t i) { return exact(x[i]); },
        [&](const Primitives& isa) { (isa.*function)(floats(x), floats(y), kCount); });
    t.allow(y, [&](int64_t i) {
      return kEpsilon * (epsilons + epsilons_per_x * std::abs(x[i])) * std::abs(y[i]);
    });
  }
};

Case transpose(const char* name, Primitives::Function Primitives::*function) {
  return {name, [=](Trial& t) {
            const Array& x = t.normal({kSize, kSize});
            const Array& y = t.output({kSize, kSize});
            compute(
                t, y, [&](int64_t i) { return x[i % kSize * kSize + i / kSize]; },
                [&](const Primitives& isa) { (isa.*function)(floats(x), floats(y), kSize); });
            t.allow(y, [](int64_t) { return 0.0; });
          }};
}

// Small whole numbers, so that every sum is exact.
void tile_product(Trial& t) {
  const Array& a = t.uniform({kSize, kSize}, -300, 300, SOFTLANE_F32);
  const Array& b = t.uniform({kSize, kSize}, -300, 300, SOFTLANE_F32);
  const Array& c = t.output({kSize, kSize});
  const auto dot = [left = floats(a), right = floats(b)](int64_t i) {
    double sum = 0;
    for (int64_t x = 0; x < kSize; ++x) {
      sum += 1.0 * left[i / kSize * kSize + x] * right[x * kSize + i % kSize];
    }
    return sum;
  };
  compute(t, c, dot,
          [&](const Primitives& isa) { isa.tile_product(floats(a), floats(b), floats(c), kSize); });
  t.allow(c, [](int64_t) { return 0.0; });
}

}  // namespace

Corpus primitive_cases() {
  constexpr int64_t kMillion = 1 << 20;
  const Elementary exp{&Primitives::exp, ::exp, -86 * kMillion / 16, 0, 0x1p-16, 1.4, 0.62};
  const Elementary tanh{&Primitives::tanh, ::tanh, -3 * kMillion, 3 * kMillion, 0x1p-18, 3};
  const Elementary log{&Primitives::log, ::log, 1, 8 * kMillion, 0x1p-18, 2};
  return {{"primitive: exp", {{"down to -86", exp}}},
          {"primitive: tanh", {{"from -12 to 12", tanh}}},
          {"primitive: log", {{"up to 32", log}}},
          {"primitive: transposes",
           {transpose("on load", &Primitives::transpose_on_load),
            transpose("on store", &Primitives::transpose_on_store)}},
          {"primitive: tile product", {{"whole numbers", tile_product}}}};
}

}  // namespace softlane::harness
