// Trials of the operations that are neither softmax attention nor built on it.
#include "compare.h"

namespace softlane::test {

void try_softmax(Random& random, Context context) {
  Shape shape(random.between(1, 4));
  for (int64_t& size : shape) size = random.between(1, 3);
  const auto rank = static_cast<int32_t>(shape.size());
  shape[random.between(0, rank - 1)] = random.between(0, random.pick({20, 200}));
  Shape mask_shape = shape;
  for (int64_t& size : mask_shape) size = random.one_in(3) ? 1 : size;
  const bool flags = random.one_in(2);
  const Array mask = Array::generate(
      mask_shape, [&](int64_t) { return random.one_in(4) ? (flags ? 0 : -kInf) : 1; },
      flags ? SOFTLANE_BOOL : any_float_type(random));
  const Array x = any_input(shape, random);
  const Array out = any_output(shape, random);
  softlane_softmax_args args{.x = x,
                             .out = out,
                             .mask = random.one_in(2) ? mask : Array(),
                             .log = random.one_in(2),
                             .axis = static_cast<int32_t>(random.between(-rank, rank - 1)),
                             .has_axis = random.one_in(2),
                             .scale = random.pick({0.0F, -2.0F, 0.3F}),
                             .has_scale = random.one_in(2)};
  std::vector<Tensor*> tensors{&args.x, &args.out, &args.mask};
  const std::span<std::byte> options = fields(args.mask_true_hides, args.has_scale);
  if (!random.one_in(3)) {
    return compare(
        erased(args, softlane_softmax, softlane_softmax_workspace_size, tensors, {out}, options),
        random, context);
  }
  softmax(args = sized(args), context);
  const Array grad_out = any_input(shape, random);
  const Array grad_x = any_output(shape, random);
  softlane_softmax_backward_args backward{.forward = &args, .grad_out = grad_out, .grad_x = grad_x};
  tensors.insert(tensors.end(), {&backward.grad_out, &backward.grad_x});
  compare(erased(backward, softlane_softmax_backward, softlane_softmax_backward_workspace_size,
                 tensors, {grad_x}, options),
          random, context);
}

void try_softmax_jacobian(Random& random, Context context) {
  Shape shape(random.between(0, 2));
  for (int64_t& size : shape) size = random.between(0, 3);
  const int64_t width = any_size(random);
  shape.push_back(width);
  const Array y = any_input(shape, random);
  shape.push_back(width);
  const Array out = any_output(shape, random);
  softlane_softmax_jacobian_args args{.y = y, .out = out};
  compare(erased(args, softlane_softmax_jacobian, softlane_softmax_jacobian_workspace_size,
                 {&args.y, &args.out}, {out}),
          random, context);
}

void try_merge(Random& random, Context context) {
  const Shape rows{random.between(0, 3), random.between(0, 20)};
  const Shape shape{rows[0], rows[1], any_size(random)};
  std::vector<Array> owned;
  std::vector<Tensor> outputs(random.between(1, 4));
  std::vector<Tensor> lses(outputs.size());
  const Array out = any_output(shape, random);
  const Array lse(rows);
  softlane_merge_args args{.parts = std::ssize(outputs),
                           .outputs = outputs.data(),
                           .lses = lses.data(),
                           .out = out,
                           .lse = lse};
  std::vector<Tensor*> tensors{&args.out, &args.lse};
  for (size_t part = 0; part < outputs.size(); ++part) {
    outputs[part] = owned.emplace_back(any_input(shape, random));
    lses[part] = owned.emplace_back(Array::generate(rows, [&](int64_t) {
      return random.pick({-kInf, -100.0, 0.0, 0.7, 3.0});
    }));
    tensors.insert(tensors.end(), {&outputs[part], &lses[part]});
  }
  compare(erased(args, softlane_merge, softlane_merge_workspace_size, tensors, {out, lse}), random,
          context);
}

void try_matmul(Random& random, Context context) {
  const Shape sizes{random.between(1, 2), any_size(random) / 2, any_size(random), any_size(random)};
  const Array a = any_input({sizes[0], sizes[1], sizes[2]}, random);
  const Array b = any_input({sizes[2], sizes[3]}, random);
  const Array bias = random.one_in(2) ? any_input({sizes[3]}, random) : Array();
  const Array out = any_output({sizes[0], sizes[1], sizes[3]}, random);
  const PackedMatrix packed(b, context);
  softlane_matmul_args args{.a = a, .b = b, .bias = bias, .out = out};
  if (random.one_in(2)) args = {.a = a, .packed_b = packed.get(), .bias = bias, .out = out};
  compare(erased(args, softlane_matmul, softlane_matmul_workspace_size,
                 {&args.a, &args.b, &args.bias, &args.out}, {out}),
          random, context);
}

void try_rope(Random& random, Context context) {
  const Shape shape{random.between(1, 2), random.between(1, 3), random.between(0, 9),
                    random.between(2, 70)};
  const int64_t pairs = random.between(1, shape[3] / 2);
  const bool tables = random.one_in(2);
  const Array x = any_input(shape, random);
  const Array out = any_output(shape, random);
  const Array cos = tables ? any_input({12, pairs}, random) : Array();
  const Array sin = tables ? Array::normal({12, pairs}, random.bits(), cos.dtype()) : Array();
  const Array positions = Array::generate(
      {shape[2]},
      [&](int64_t) { return static_cast<double>(random.between(0, tables ? 11 : 1'000'000)); },
      random.pick({SOFTLANE_I32, SOFTLANE_I64}));
  softlane_rope_args args{.x = x,
                          .out = out,
                          .rotary_dim = 2 * pairs,
                          .base = tables ? 0 : random.pick({0.0, 5e5}),
                          .cos = cos,
                          .sin = sin,
                          .interleaved = random.one_in(2)};
  if (random.one_in(2)) {
    args.positions = positions;
  } else {
    args.offset = random.between(0, 3);
  }
  compare(erased(args, softlane_rope, softlane_rope_workspace_size,
                 {&args.x, &args.out, &args.positions, &args.cos, &args.sin}, {out},
                 fields(args.offset, args.base)),
          random, context);
}

void try_sinusoidal_positions(Random& random, Context context) {
  const Array out = any_output({any_size(random), any_size(random)}, random);
  softlane_sinusoidal_positions_args args{
      .out = out,
      .offset = random.pick<int64_t>({0, 3, -40, 1'000'000, -SOFTLANE_MAX_POSITION}),
      .base = random.pick({0.0, 1.0, 5e5, 1e300})};
  compare(erased(args, softlane_sinusoidal_positions, softlane_sinusoidal_positions_workspace_size,
                 {&args.out}, {out}, fields(args.offset, args.base)),
          random, context);
}

void try_linear_attention(Random& random, Context context) {
  const AttentionSizes sizes{.batch = random.between(1, 2),
                             .heads = 2,
                             .kv_heads = random.between(1, 2),
                             .n = any_size(random),
                             .m = any_size(random),
                             .dim = random.between(1, 20),
                             .value_dim = random.between(1, 20)};
  const Array q = any_input({sizes.batch, sizes.heads, sizes.n, sizes.dim}, random);
  const Array k = any_input({sizes.batch, sizes.kv_heads, sizes.m, sizes.dim}, random);
  const Array v = any_input({sizes.batch, sizes.kv_heads, sizes.m, sizes.value_dim}, random);
  const Array out = any_output({sizes.batch, sizes.heads, sizes.n, sizes.value_dim}, random);
  const bool causal = random.one_in(2);
  const Array decay =
      causal && random.one_in(2) ? Array::of({1}, {random.pick({0.1, 0.9, 1.0})}) : Array();
  softlane_linear_attention_args args{
      .q = q, .k = k, .v = v, .out = out, .causal = causal, .decay = decay};
  compare(erased(args, softlane_linear_attention, softlane_linear_attention_workspace_size,
                 {&args.q, &args.k, &args.v, &args.out, &args.decay}, {out},
                 fields(args.causal, args.reserved)),
          random, context);
}

// However the tokens are cut up and the state is forked, the bits are those of one call.
void try_linear_state(Random& random, Context context) {
  const softlane_linear_state_args sizes{.kv_heads = random.between(1, 2),
                                         .head_dim = random.between(1, 20),
                                         .batch = random.between(1, 2)};
  const int64_t tokens = any_size(random);
  const Array q = any_input({sizes.batch, 2, tokens, sizes.head_dim}, random);
  const Array k = any_input({sizes.batch, sizes.kv_heads, tokens, sizes.head_dim}, random);
  const Array v = any_input(k.shape(), random);
  const Array decay = random.one_in(2) ? Array::of({1}, {0.9}) : Array();
  const auto attend = [&](const Array& out, int64_t begin, int64_t end,
                          softlane_linear_state* state) {
    linear_attention({.q = q.slice(2, begin, end),
                      .k = k.slice(2, begin, end),
                      .v = v.slice(2, begin, end),
                      .out = out.slice(2, begin, end),
                      .causal = SOFTLANE_CAUSAL,
                      .decay = decay,
                      .state = state},
                     context);
  };
  const Array whole(q.shape());
  attend(whole, 0, tokens, nullptr);
  const Array in_pieces(q.shape());
  for (LinearState state(sizes); state.length() < tokens;) {
    attend(in_pieces, state.length(), random.between(state.length() + 1, tokens), state.get());
    if (random.one_in(2)) state = state.fork();
  }
  require(same_bits(in_pieces, whole));
}

}  // namespace softlane::test
