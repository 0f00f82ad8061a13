#include <algorithm>
#include <string>
#include <vector>

#include "call.h"
#include "scalars.h"

namespace softlane::python {
namespace {

nb::object merge(const nb::tuple& outputs, const nb::tuple& lses, nb::handle return_lse,
                 nb::handle out, nb::handle threads, nb::handle isa) {
  if (outputs.size() == 0) fail_value("outputs", "is empty, but needs one part or more");
  if (lses.size() != outputs.size()) {
    fail_value("lses", "has " + std::to_string(lses.size()) + " parts, but outputs has " +
                           std::to_string(outputs.size()));
  }
  Call call(outputs[0], threads, isa);
  std::vector<Tensor> output_parts;
  std::vector<Tensor> lse_parts;
  for (const nb::handle part : outputs) output_parts.push_back(call.input("outputs", part, 1));
  for (const nb::handle part : lses) {
    lse_parts.push_back(call.input("lses", part, 0, Role::kLogSums, Float64::kKept));
  }
  softlane_merge_args args{sizeof args, std::ssize(output_parts), output_parts.data(),
                           lse_parts.data()};
  const Tensor& first = output_parts.front();
  nb::object result = call.output(args.out, shape_of(first), first.dtype, out);
  if (read_flag("return_lse", return_lse)) {
    const bool wide = std::ranges::count(lse_parts, SOFTLANE_F64, &Tensor::dtype) > 0 ||
                      first.dtype == SOFTLANE_F64;
    result = nb::make_tuple(
        result, call.create(args.lse, leading_axes(first, 1), wide ? SOFTLANE_F64 : SOFTLANE_F32));
  }
  call.run([&](const softlane_context* context) { return softlane_merge(&args, context); });
  return result;
}

}  // namespace

void define_merge(nb::module_& module) { define(module, "merge", merge); }

}  // namespace softlane::python
