#include "cli/check/visibility.h"

#include <limits>

namespace softlane::cli {

// With all scores equal, the library itself says what its options hide.
Array visible_keys(softlane_attention_args args, const Context& context) {
  const Array q(with_last(shape_of(args.q), 1));
  const Array k(with_last(shape_of(args.k), 1));
  const Array out(q.shape());
  Array weights(with_last(q.shape(), k.from_end(1)));

  Array mask;
  if (args.mask.dtype != SOFTLANE_NONE && args.mask.dtype != SOFTLANE_BOOL) {
    const Array bias = Array::copy_of(args.mask);
    mask = Array(bias.shape(), SOFTLANE_BOOL);
    for (int64_t i = 0; i < mask.size(); ++i) {
      mask.set(i, bias[i] == -std::numeric_limits<double>::infinity() ? 0 : 1);
    }
    args.mask = mask;
  }
  args.q = q;
  args.k = args.v = k;
  args.out = out;
  args.weights = weights;
  args.lse = args.alibi = args.sinks = args.k_scale = args.v_scale = {};
  attention(args, context);
  return weights;
}

}  // namespace softlane::cli
