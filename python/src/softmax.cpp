#include "call.h"
#include "scalars.h"

namespace softlane::python {
namespace {

softlane_softmax_args read_options(Call& call, nb::handle mask, nb::handle axis, nb::handle scale,
                                   nb::handle mask_true_hides, bool log) {
  softlane_softmax_args args{sizeof args};
  args.mask = call.optional("mask", mask, Role::kMask, Float64::kKeptUnlessExact);
  args.mask_true_hides = read_flag("mask_true_hides", mask_true_hides) ? 1 : 0;
  args.log = log ? 1 : 0;
  args.axis = static_cast<int32_t>(read_integer("axis", axis, INT32_MIN, INT32_MAX));
  args.has_axis = 1;
  args.scale = read_float("scale", scale);
  args.has_scale = 1;
  return args;
}

nb::object softmax(nb::handle x, nb::handle mask, nb::handle axis, nb::handle scale,
                   nb::handle mask_true_hides, bool log, nb::handle out, nb::handle threads,
                   nb::handle isa) {
  Call call(x, threads, isa);
  softlane_softmax_args args = read_options(call, mask, axis, scale, mask_true_hides, log);
  args.x = call.input("x", x, 0, Role::kFloats, Float64::kKept);
  nb::object result = call.output(args.out, shape_of(args.x), call.result_type(args.x.dtype), out);
  call.run([&](const softlane_context* context) { return softlane_softmax(&args, context); });
  return result;
}

nb::object softmax_backward(nb::handle grad_out, nb::handle y, nb::handle mask, nb::handle axis,
                            nb::handle scale, nb::handle mask_true_hides, bool log, nb::handle out,
                            nb::handle threads, nb::handle isa) {
  Call call(y, threads, isa);
  softlane_softmax_args forward = read_options(call, mask, axis, scale, mask_true_hides, log);
  forward.out = call.input("y", y, 0);
  softlane_softmax_backward_args args{sizeof args, &forward};
  args.grad_out = call.input("grad_out", grad_out, 0);
  nb::object result = call.output(args.grad_x, shape_of(forward.out), forward.out.dtype, out);
  call.run(
      [&](const softlane_context* context) { return softlane_softmax_backward(&args, context); },
      {{"grad_x", "out"}, {"out", "y"}});
  return result;
}

nb::object softmax_jacobian(nb::handle y, nb::handle out, nb::handle threads, nb::handle isa) {
  Call call(y, threads, isa);
  softlane_softmax_jacobian_args args{sizeof args};
  args.y = call.input("y", y, 1);
  const int64_t width = size_from_end(args.y, 1);
  // Before the result is allocated: it grows with the width's square.
  if (width > SOFTLANE_MAX_JACOBIAN_WIDTH) {
    fail_value("y", "its rows are " + std::to_string(width) + " wide, but the limit is " +
                        std::to_string(SOFTLANE_MAX_JACOBIAN_WIDTH) + "; use softmax_backward");
  }
  nb::object result =
      call.output(args.out, Sizes(shape_of(args.y)).then(width).shape(), args.y.dtype, out);
  call.run(
      [&](const softlane_context* context) { return softlane_softmax_jacobian(&args, context); });
  return result;
}

}  // namespace

void define_softmax(nb::module_& module) {
  define(module, "softmax", softmax);
  define(module, "softmax_backward", softmax_backward);
  define(module, "softmax_jacobian", softmax_jacobian);
}

}  // namespace softlane::python
