// Trials of the multi-head layer: making one, and its forward call with or without a cache.
#include <cmath>

#include "compare.h"

namespace softlane::test {
namespace {

struct Weights {
  explicit Weights(Random& random)
      : kv_heads(random.between(1, 2)),
        heads(kv_heads * random.between(1, 2)),
        head_dim(2 * random.between(1, 9)),
        value_dim(random.between(1, 18)),
        width(any_size(random)),
        memory_width(random.one_in(2) ? any_size(random) : width),
        out_width(heads * value_dim) {
    const auto add = [&](Tensor& w, Tensor& b, int64_t rows, int64_t columns) {
      w = owned.emplace_back(any_input({rows, columns}, random, 1 / std::sqrt(rows + 1)));
      if (random.one_in(2)) b = owned.emplace_back(any_input({columns}, random));
    };
    add(args.w_q, args.b_q, width, heads * head_dim);
    add(args.w_k, args.b_k, memory_width, kv_heads * head_dim);
    add(args.w_v, args.b_v, memory_width, kv_heads * value_dim);
    if (!random.one_in(3)) {
      out_width = any_size(random);
      add(args.w_o, args.b_o, heads * value_dim, out_width);
    }
    args.heads = heads;
  }

  int64_t kv_heads, heads, head_dim, value_dim;
  int64_t width, memory_width, out_width;
  std::vector<Array> owned;
  softlane_mha_args args = sized(softlane_mha_args{});
};

void try_spoiled_weights(softlane_mha_args& a, Random& random, Context context) {
  const auto create = [&](const Context& on) {
    softlane_mha* layer = nullptr;
    const softlane_status status = softlane_mha_create(&a, &on, &layer);
    softlane_mha_destroy(layer);
    return status;
  };
  try_spoiled({.options = fields(a.heads, a.heads),
               .tensors = {&a.w_q, &a.w_k, &a.w_v, &a.w_o, &a.b_q, &a.b_k, &a.b_v, &a.b_o},
               .run = create,
               .measure = [](const Context&, size_t&) { return SOFTLANE_OK; }},
              random, context);
}

}  // namespace

void try_layer(Random& random, Context context) {
  Weights w(random);
  if (random.one_in(4)) return try_spoiled_weights(w.args, random, context);
  const MultiHeadAttention layer(w.args, context);

  const bool cached = random.one_in(2);
  const int64_t earlier = cached ? any_size(random) : 0;
  KVCache cache({.kv_heads = w.kv_heads, .head_dim = w.head_dim, .value_dim = w.value_dim});
  cache.append(any_input({w.kv_heads, earlier, w.head_dim}, random),
               any_input({w.kv_heads, earlier, w.value_dim}, random), context);

  const bool cross = w.memory_width != w.width || random.one_in(3);
  const int64_t batch = cached ? 1 : random.between(0, 2);
  const int64_t n = any_size(random) / 2;
  const int64_t added = cross ? any_size(random) : n;
  const Shape scores{batch, w.heads, n, earlier + added};
  const Array x = any_input({batch, n, w.width}, random);
  const Array memory =
      cross ? any_input({random.pick<int64_t>({batch, 1}), added, w.memory_width}, random)
            : Array();
  const Array mask = random.one_in(2) ? any_input({n, scores[3]}, random) : Array();
  const Array sinks = random.one_in(3) ? any_input({w.heads}, random) : Array();
  const Array out = any_output({batch, n, w.out_width}, random);
  const Array lse({batch, w.heads, n});
  const Array weights = any_output(scores, random);

  auto attention = sized(softlane_attention_args{
      .lse = lse,
      .weights = weights,
      .causal = random.pick({SOFTLANE_NOT_CAUSAL, SOFTLANE_CAUSAL, SOFTLANE_CAUSAL_TOP_LEFT}),
      .mask = mask,
      .window_left = random.pick({0, 5}),
      .sinks = sinks});
  auto rope =
      sized(softlane_rope_args{.offset = random.between(0, 3), .interleaved = random.one_in(2)});
  // Queries over a cached memory have no positions unless an option gives them some.
  const bool has_positions = !cross || earlier == 0 || attention.causal != SOFTLANE_NOT_CAUSAL;
  const bool rotates = random.one_in(2) && has_positions;
  auto args = sized(softlane_mha_forward_args{.x = x,
                                              .memory = memory,
                                              .out = out,
                                              .attention = &attention,
                                              .rope = rotates ? &rope : nullptr,
                                              .cache = cached ? cache.get() : nullptr});

  std::vector<Tensor*> tensors = tensors_of(attention);
  tensors.insert(tensors.end(), {&args.x, &args.memory, &args.out});
  if (rotates) tensors.insert(tensors.end(), {&rope.positions, &rope.cos, &rope.sin});
  const auto run = [&](const Context& on) {
    const softlane_status status = softlane_mha_forward(layer.get(), &args, &on);
    require(testing::AssertionResult(status == SOFTLANE_OK || cache.length() == earlier)
            << "a refused call changed the cache");
    cache.truncate(earlier);
    return status;
  };
  compare({.options =
               random.one_in(2) ? fields(rope.offset, rope.base) : some_options(attention, random),
           .tensors = tensors,
           .outputs = {out, lse, weights},
           .run = run,
           .measure =
               [&](const Context& on, size_t& bytes) {
                 return softlane_mha_forward_workspace_size(layer.get(), &args, &on, &bytes);
               }},
          random, context);
}

}  // namespace softlane::test
