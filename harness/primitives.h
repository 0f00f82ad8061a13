// The SIMD primitives under the kernels, each alone in a loop, so that a case can check and time
// it.
#pragma once

#include <cstdint>

namespace softlane::harness {

// Every count and size is a multiple of this.
inline constexpr int64_t kPrimitiveStep = 64;

struct Primitives {
  using Function = void (*)(const float* x, float* y, int64_t count);
  Function exp, tanh, log;
  // y is the transpose of x, which is size by size. One loads columns, and the other stores them.
  Function transpose_on_load, transpose_on_store;
  // c = a b, all size by size, in the ISA's widest register tiles.
  void (*tile_product)(const float* a, const float* b, float* c, int64_t size);
};

}  // namespace softlane::harness
