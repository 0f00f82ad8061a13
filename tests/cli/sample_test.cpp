// Accuracy on a real layer's tensors: examples/distilgpt2.
#include <iostream>

#include "cli/check/difference.h"
#include "support.h"
#include "support/isa_test.h"

namespace softlane::cli {
namespace {

struct Sample {
  Array q = load(join(kSample, "q.npy"));
  Array k = load(join(kSample, "k.npy"));
  Array v = load(join(kSample, "v.npy"));
  Array pytorch = load(join(kSample, "pytorch_out.npy"));
  Array exact = attend({.k = k, .v = v}, kReference, SOFTLANE_F64);

  [[nodiscard]] Array attend(softlane_attention_args args, const Context& context,
                             softlane_dtype dtype = SOFTLANE_F32) const {
    Array out(q.shape(), dtype);
    args.q = q;
    args.out = out;
    args.causal = SOFTLANE_CAUSAL;
    attention(args, context);
    return out;
  }
};

const Sample& sample() {
  static const Sample loaded;
  return loaded;
}

SOFTLANE_ISA_SUITE(RealSample);

TEST_P(RealSample, MatchesPyTorchWithAtMostTwiceItsError) {
  const Sample& s = sample();
  const Array out = s.attend({.k = s.k, .v = s.v}, context());
  const double ours = difference(out, s.exact).rms;
  const double theirs = difference(s.pytorch, s.exact).rms;
  std::cout << "RMS error: " << ours << ", PyTorch's: " << theirs << '\n';
  EXPECT_LE(ours, 2 * theirs);
  EXPECT_LT(difference(out, s.pytorch).largest, 2e-6);
}

// The error is that of storing K and V, so it follows the type's precision.
TEST_P(RealSample, SmallCacheTypesCostLittleAccuracy) {
  const Sample& s = sample();
  const double size = difference(Array(s.exact.shape()), s.exact).rms;
  for (const auto& [dtype, step] :
       {std::pair{SOFTLANE_F16, 0x1p-11}, std::pair{SOFTLANE_BF16, 0x1p-8},
        std::pair{SOFTLANE_I8, 1.0 / 127}}) {
    KVCache cache({.kv_heads = s.k.from_end(2), .head_dim = s.k.from_end(0), .dtype = dtype});
    cache.append(s.k, s.v, context());
    const Array out(s.q.shape());
    cache.attend({.q = s.q, .out = out, .causal = SOFTLANE_CAUSAL}, context());
    const Difference error = difference(out, s.exact);
    std::cout << softlane_dtype_name(dtype) << " K and V: RMS error " << error.rms << " ("
              << 100 * error.rms / size << "% of the output's), largest " << error.largest << '\n';
    EXPECT_LT(error.rms / size, 2 * step) << softlane_dtype_name(dtype);
  }
}

}  // namespace
}  // namespace softlane::cli
