#include "batches.h"
#include "options.h"
#include "scalars.h"

namespace softlane::python {
namespace {

nb::object rope(nb::handle x, const nb::dict& options, nb::handle out, nb::handle threads,
                nb::handle isa) {
  Call call(x, threads, isa);
  softlane_rope_args args{sizeof args};
  args.x = call.input("x", x, 2);
  read_rope_options(call, options, args);
  nb::object result = call.output(args.out, shape_of(args.x), args.x.dtype, out);
  const auto describe = [&] {
    return Batches{{},
                   {{"x", &args.x, 3}, {"out", &args.out, 3}, {"positions", &args.positions, 1}},
                   out.is_none() ? nullptr : &args.out};
  };
  run_batches(call, leading_axes(args.x, 3), describe,
              [&](const softlane_context* context) { return softlane_rope(&args, context); });
  return result;
}

nb::object sinusoidal_positions(nb::handle tokens, nb::handle dim, nb::handle offset,
                                nb::handle base, softlane_dtype dtype, nb::handle threads,
                                nb::handle isa) {
  Call call(nb::none(), threads, isa);
  softlane_sinusoidal_positions_args args{sizeof args};
  args.offset = read_integer("offset", offset);
  if (!base.is_none()) args.base = read_positive_number("base", base);
  Sizes sizes(Shape{});
  sizes.then(read_integer("tokens", tokens, 0)).then(read_integer("dim", dim, 0));
  nb::object result = call.create(args.out, sizes.shape(), dtype);
  call.run(
      [&](const softlane_context* context) {
        return softlane_sinusoidal_positions(&args, context);
      },
      {{"out", dtype == SOFTLANE_F64 ? "dtype" : "dim"}});
  return result;
}

}  // namespace

void define_position(nb::module_& module) {
  define(module, "rope", rope);
  define(module, "sinusoidal_positions", sinusoidal_positions);
}

}  // namespace softlane::python
