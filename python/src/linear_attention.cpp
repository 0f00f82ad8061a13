#include <nanobind/stl/unique_ptr.h>

#include "batches.h"
#include "owned.h"
#include "scalars.h"

namespace softlane::python {
namespace {

std::unique_ptr<LinearState> create_state(nb::handle kv_heads, nb::handle head_dim,
                                          nb::handle value_dim, nb::handle batch) {
  const softlane_linear_state_args args{
      sizeof args, read_integer("kv_heads", kv_heads), read_integer("head_dim", head_dim),
      read_size_or_none("value_dim", value_dim), read_integer("batch", batch, 1)};
  softlane_linear_state* state = nullptr;
  check(softlane_linear_state_create(&args, &state));
  return guard(state);
}

std::unique_ptr<LinearState> fork_state(LinearState& state) {
  const auto lock = acquire<ReadLock>(state.mutex);
  softlane_linear_state* forked = nullptr;
  check(softlane_linear_state_fork(state.object.get(), &forked));
  return guard(forked);
}

int64_t state_length(LinearState& state) {
  const auto lock = acquire<ReadLock>(state.mutex);
  return softlane_linear_state_length(state.object.get());
}

softlane_feature_map read_feature_map(nb::handle value) {
  const std::string_view name = read_text("feature_map", value);
  if (name == "elu") return SOFTLANE_FEATURE_MAP_ELU;
  if (name == "identity") return SOFTLANE_FEATURE_MAP_IDENTITY;
  fail_value("feature_map", must_be("'elu' or 'identity'", value));
}

nb::object linear_attention(nb::handle q, nb::handle k, nb::handle v, nb::handle causal,
                            nb::handle feature_map, nb::handle normalize, nb::handle decay,
                            LinearState* state, nb::handle out, nb::handle threads,
                            nb::handle isa) {
  Call call(q, threads, isa);
  softlane_linear_attention_args args{sizeof args};
  args.feature_map = read_feature_map(feature_map);
  const Float64 wide =
      args.feature_map == SOFTLANE_FEATURE_MAP_IDENTITY ? Float64::kFeatures : Float64::kNarrowed;
  args.q = call.input("q", q, 2, Role::kFloats, wide);
  args.k = call.input("k", k, 2, Role::kFloats, wide);
  args.v = call.input("v", v, 2);
  args.causal = read_flag("causal", causal) ? SOFTLANE_CAUSAL : SOFTLANE_NOT_CAUSAL;
  args.unnormalized = read_flag("normalize", normalize) ? 0 : 1;
  args.decay = call.optional("decay", decay, Role::kFloats, Float64::kKept);
  Sizes sizes(leading_axes(args.q, 1));
  nb::object result =
      call.output(args.out, sizes.then(size_from_end(args.v, 1)).shape(), args.q.dtype, out);

  WriteLock lock;
  if (state != nullptr) {
    lock = acquire<WriteLock>(state->mutex);
    args.state = state->object.get();
  }
  const auto describe = [&] {
    return Batches{{},
                   {{"q", &args.q, 3}, {"k", &args.k, 3}, {"v", &args.v, 3}, {"out", &args.out, 3}},
                   out.is_none() ? nullptr : &args.out,
                   state == nullptr ? nullptr : "state"};
  };
  run_batches(call, leading_axes(args.q, 3), describe, [&](const softlane_context* context) {
    return softlane_linear_attention(&args, context);
  });
  return result;
}

}  // namespace

void define_linear_attention(nb::module_& module) {
  const nb::class_<LinearState> type(module, "LinearState");
  define(module, "linear_state_create", create_state);
  define(module, "linear_state_fork", fork_state);
  define(module, "linear_state_length", state_length);
  define(module, "linear_attention", linear_attention);
}

}  // namespace softlane::python
