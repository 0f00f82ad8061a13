#include "batches.h"
#include "options.h"
#include "owned.h"
#include "scalars.h"

namespace softlane::python {
namespace {

struct Layer {
  Owned<softlane_mha> object;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t value_dim;
  int64_t out_width;
};

// `weights` and `biases` are in the order q, k, v, o.
Layer create_layer(const nb::tuple& weights, const nb::tuple& biases, nb::handle heads,
                   nb::handle threads, nb::handle isa) {
  Call call(weights[0], threads, isa);
  const softlane_mha_args args{sizeof args,
                               call.input("w_q", weights[0], 2),
                               call.input("w_k", weights[1], 2),
                               call.input("w_v", weights[2], 2),
                               call.optional("w_o", weights[3]),
                               call.optional("b_q", biases[0]),
                               call.optional("b_k", biases[1]),
                               call.optional("b_v", biases[2]),
                               call.optional("b_o", biases[3]),
                               read_integer("heads", heads, 1)};
  softlane_mha* created = nullptr;
  call.run([&](const softlane_context* context) {
    return softlane_mha_create(&args, context, &created);
  });
  Layer layer{Owned<softlane_mha>(created), args.heads};
  layer.head_dim = args.w_q.shape[1] / layer.heads;
  layer.kv_heads = args.w_k.shape[1] / layer.head_dim;
  layer.value_dim = args.w_v.shape[1] / layer.kv_heads;
  layer.out_width = args.w_o.rank == 0 ? layer.heads * layer.value_dim : args.w_o.shape[1];
  return layer;
}

nb::object forward(const Layer& layer, nb::handle x, nb::handle memory, const nb::dict& options,
                   nb::handle rope_options, KVCache* cache, nb::handle return_weights,
                   nb::handle return_lse, nb::handle out, nb::handle threads, nb::handle isa) {
  Call call(x, threads, isa);
  softlane_attention_args attention{sizeof attention};
  softlane_rope_args rope{sizeof rope};
  softlane_mha_forward_args args{sizeof args};
  args.x = call.input("x", x, 2);
  args.memory = call.optional("memory", memory);
  read_attention_options(call, options, attention);
  args.attention = &attention;
  if (!rope_options.is_none()) {
    read_rope_options(call, nb::cast<nb::dict>(rope_options), rope);
    args.rope = &rope;
  }
  AttentionExtras extras(return_weights, return_lse);
  nb::object result = call.output(
      args.out, Sizes(leading_axes(args.x, 1)).then(layer.out_width).shape(), args.x.dtype, out);

  WriteLock lock;
  if (cache != nullptr) {
    lock = acquire<WriteLock>(cache->mutex);
    args.cache = cache->object.get();
  }
  const Shape batches = leading_axes(args.x, 2);
  const int64_t new_keys = size_from_end(memory.is_none() ? args.x : args.memory, 2);
  extras.create(call, attention,
                Sizes(batches).then(layer.heads).then(size_from_end(args.x, 2)).shape(),
                softlane_kv_cache_length(args.cache) + new_keys, args.x.dtype);
  const auto describe = [&] {
    std::vector<Batched> tensors = batched_tensors(attention);
    tensors.insert(tensors.end(), {{"x", &args.x, 2},
                                   {"memory", &args.memory, 2},
                                   {"out", &args.out, 2},
                                   {"positions", &rope.positions, 1}});
    return Batches{{},
                   std::move(tensors),
                   out.is_none() ? nullptr : &args.out,
                   cache == nullptr ? nullptr : "cache"};
  };
  run_batches(call, batches, describe, [&](const softlane_context* context) {
    return softlane_mha_forward(layer.object.get(), &args, context);
  });
  return extras.results(std::move(result));
}

int64_t parameter_count(const Layer& layer) {
  int64_t count = 0;
  check(softlane_mha_parameter_count(layer.object.get(), &count));
  return count;
}

int64_t multiplication_count(const Layer& layer, nb::handle queries, nb::handle keys) {
  const int64_t query_count = read_integer("queries", queries, 0);
  const int64_t key_count = keys.is_none() ? query_count : read_integer("keys", keys, 0);
  int64_t count = 0;
  check(softlane_mha_multiplication_count(layer.object.get(), query_count, key_count, &count));
  return count;
}

}  // namespace

void define_layer(nb::module_& module) {
  nb::class_<Layer>(module, "Layer")
      .def_ro("heads", &Layer::heads)
      .def_ro("kv_heads", &Layer::kv_heads)
      .def_ro("head_dim", &Layer::head_dim)
      .def_ro("value_dim", &Layer::value_dim);
  define(module, "layer_create", create_layer);
  define(module, "layer_forward", forward);
  define(module, "layer_parameter_count", parameter_count);
  define(module, "layer_multiplication_count", multiplication_count);
}

}  // namespace softlane::python
