#include <nanobind/stl/pair.h>

#include "call.h"
#include "owned.h"

namespace softlane::python {
namespace {

struct PackedMatrix {
  Owned<softlane_packed_matrix> object;
  std::pair<int64_t, int64_t> shape;
};

PackedMatrix pack(nb::handle b, nb::handle threads, nb::handle isa) {
  Call call(b, threads, isa);
  const Tensor matrix = call.input("b", b, 2);
  softlane_packed_matrix* packed = nullptr;
  call.run([&](const softlane_context* context) {
    return softlane_packed_matrix_create(&matrix, context, &packed);
  });
  return {Owned<softlane_packed_matrix>(packed), {matrix.shape[0], matrix.shape[1]}};
}

nb::object matmul(nb::handle a, nb::handle b, nb::handle bias, nb::handle out, nb::handle threads,
                  nb::handle isa) {
  Call call(a, threads, isa);
  softlane_matmul_args args{sizeof args};
  args.a = call.input("a", a, 1);
  Sizes sizes(leading_axes(args.a, 1));
  if (nb::isinstance<PackedMatrix>(b)) {
    const auto& packed = nb::cast<const PackedMatrix&>(b);
    args.packed_b = packed.object.get();
    sizes.then(packed.shape.second);
  } else {
    args.b = call.input("b", b, 2);
    sizes.then(size_from_end(args.b, 1));
  }
  args.bias = call.optional("bias", bias);
  nb::object result = call.output(args.out, sizes.shape(), args.a.dtype, out);
  call.run([&](const softlane_context* context) { return softlane_matmul(&args, context); },
           {{"packed_b", "b"}});
  return result;
}

}  // namespace

void define_matmul(nb::module_& module) {
  nb::class_<PackedMatrix>(module, "PackedMatrix").def_ro("shape", &PackedMatrix::shape);
  define(module, "pack", pack);
  define(module, "matmul", matmul);
}

}  // namespace softlane::python
