// The entry points of quantize.h.
#include "core/check_memory.h"
#include "core/check_tensor.h"
#include "core/entry.h"
#include "ops/quantize/schedule.h"
#include "softlane/quantize.h"

using namespace softlane::detail;

namespace {

template <class Args>
void convert(const Args& args, Types x_types, Types out_types, const Execution& execution) {
  check_tensor("x", args.x, x_types, 1);
  check_tensor("out", args.out, out_types, 1);
  check_shape("out", args.out, shape_of(args.x));
  check_memory({{"x", args.x}}, {{"out", args.out}}, execution);
  check_fits("x", args.x, args.out.dtype, execution);
  convert_tensor(args.x, args.out, execution);
}

}  // namespace

softlane_status softlane_quantize(const softlane_quantize_args* args,
                                  const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    convert(read_struct("args", args), float_types(execution), kStoredTypes, execution);
  });
}

softlane_status softlane_dequantize(const softlane_dequantize_args* args,
                                    const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    convert(read_struct("args", args), kStoredTypes, float_types(execution), execution);
  });
}
