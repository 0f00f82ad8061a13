// ONNX's Attention operator, opsets 23 to 25.
#include <algorithm>
#include <cstring>

#include "node.h"
#include "steps.h"

namespace softlane::ort {
namespace {

enum Input { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kNonpadLengths };
enum Output { kResult, kPresentKey, kPresentValue, kScores };
constexpr int64_t kScoresAfterSoftmax = 3;

void copy_head(const Tensor& from, const Tensor& to, int64_t index, int64_t first_token) {
  const int64_t batch = index / from.shape[1];
  const int64_t head = index % from.shape[1];
  const int64_t rows_at_once = from.strides[2] == from.shape[3] ? from.shape[2] : 1;
  const size_t bytes = rows_at_once * from.shape[3] * softlane_dtype_size(from.dtype);
  for (int64_t token = 0; token < from.shape[2] && bytes > 0; token += rows_at_once) {
    std::memcpy(
        element(to, index * to.strides[1] + (first_token + token) * to.strides[2]),
        element(from, batch * from.strides[0] + head * from.strides[1] + token * from.strides[2]),
        bytes);
  }
}

// The past tokens and then the new ones: in the `present` output, or else in `spare`.
Tensor with_past(const Run& run, const char* past_name, const Tensor& past, const Tensor& recent,
                 Output output, std::vector<char>& spare) {
  Shape shape = shape_of(recent);
  if (present(past)) {
    if (past.rank != 4 || shape_of(past) != Shape{shape[0], shape[1], past.shape[2], shape[3]}) {
      refuse(past_name, "must have the new tokens' batch, heads and head size");
    }
    shape[2] += past.shape[2];
  }
  Tensor all = run.output(output, shape);
  if (!present(all)) {
    if (!present(past)) return recent;
    spare.resize(shape[0] * shape[1] * shape[2] * shape[3] * softlane_dtype_size(recent.dtype));
    all = view(spare.data(), recent.dtype, shape);
  }
  auto join = [&](size_t head) {
    if (present(past)) copy_head(past, all, head, 0);
    copy_head(recent, all, head, shape[2] - recent.shape[2]);
  };
  const Context context = run.context();
  context.parallel_for(
      context.pool, [](void* call, size_t head) { (*static_cast<decltype(join)*>(call))(head); },
      &join, shape[0] * shape[1]);
  return all;
}

void clear_weights(const Tensor& weights) {
  if (!present(weights)) return;
  std::fill(element(weights, 0), element(weights, weights.shape[0] * weights.strides[0]), 0);
}

// From opset 24 on, a mask that is shorter than the keys hides the rest of them. In opset 23 it
// only broadcasts. So one of width 1 has a meaning in each, and they differ.
void read_short_mask(int64_t opset, softlane_attention_args& args) {
  if (args.mask.rank == 0) return;
  const int64_t width = extent(args.mask, -1);
  if (width >= args.k.shape[2] || args.v.shape[2] != args.k.shape[2]) return;
  if (opset == 0 && width == 1) {
    refuse("opset", "is needed to read a mask of width 1; rewrite the original model again");
  }
  if (opset == 23) return;
  args.k.shape[2] = args.v.shape[2] = width;
  clear_weights(args.weights);
  if (present(args.weights)) args.weights.shape[3] = width;
}

void attend_large_heads(softlane_attention_args args, const Context& context) {
  const int64_t batch = args.q.shape[0];
  const int64_t heads = args.q.shape[1];
  const int64_t kv_heads = args.k.shape[1];
  const int64_t keys = args.k.shape[2];
  if (kv_heads == 0 || heads % kv_heads != 0) refuse("K", "its heads do not divide Q's");
  args.k = broadcast("K", args.k, {batch, kv_heads}, keys, args.q.shape[3]);
  args.v = broadcast("V", args.v, {batch, kv_heads}, keys, args.v.shape[3]);
  args.mask = broadcast("attn_mask", args.mask, {batch, heads}, args.q.shape[2], keys);
  clear_weights(args.weights);
  attend_in_steps(args, {}, context);
}

struct Attention {
  softlane_attention_args options;
  int64_t q_heads;
  int64_t kv_heads;
  int64_t scores_mode;
  int64_t opset;  // 0 if the node does not say

  void operator()(const Run& run) const {
    softlane_attention_args args = options;
    const Tensor q = run.input(kQuery);
    const Tensor past_k = run.input(kPastKey);
    const Tensor past_v = run.input(kPastValue);
    const Tensor nonpad = run.input(kNonpadLengths);
    if (present(past_k) != present(past_v)) refuse("past_key", "comes together with past_value");
    if (present(past_k) && present(nonpad)) refuse("nonpad_kv_seqlen", "cannot have a past_key");

    std::vector<char> spare_k;
    std::vector<char> spare_v;
    args.q = by_head("Q", q, q_heads);
    args.k = with_past(run, "past_key", past_k, by_head("K", run.input(kKey), kv_heads),
                       kPresentKey, spare_k);
    args.v = with_past(run, "past_value", past_v, by_head("V", run.input(kValue), kv_heads),
                       kPresentValue, spare_v);
    args.mask = run.input(kMask);

    const int64_t batch = args.q.shape[0];
    const int64_t heads = args.q.shape[1];
    const int64_t queries = args.q.shape[2];
    const int64_t keys = args.k.shape[2];
    const int64_t value_dim = args.v.shape[3];
    const Shape result = q.rank == 4 ? Shape{batch, heads, queries, value_dim}
                                     : Shape{batch, queries, heads * value_dim};
    args.out = by_head("Y", run.output(kResult, result), heads);
    args.weights = run.output(kScores, {batch, heads, queries, keys});
    if (present(args.weights) && scores_mode != kScoresAfterSoftmax) {
      refuse("qk_matmul_output_mode", "must be 3: a fused kernel never holds the raw scores");
    }
    read_short_mask(opset, args);

    Shape offsets(batch, present(past_k) ? past_k.shape[2] : 0);
    Shape lengths(batch);
    if (present(nonpad)) {
      if (shape_of(nonpad) != Shape{batch}) refuse("nonpad_kv_seqlen", "must be [batch]");
      for (int64_t b = 0; b < batch; ++b) {
        const int64_t length = static_cast<const int64_t*>(nonpad.data)[b];
        if (length < 0 || length > keys) refuse("nonpad_kv_seqlen", "is outside the keys");
        offsets[b] = length - queries;
        lengths[b] = std::min(length, args.k.shape[2]);
      }
      args.key_lengths = view(lengths.data(), {batch});
    }
    if (args.causal != SOFTLANE_NOT_CAUSAL || args.has_window_left || args.has_window_right) {
      args.query_offsets = view(offsets.data(), {batch});
    }
    if (!fits_fused_kernel(args)) return attend_large_heads(args, run.context());
    attention(args, run.context());
  }
};

void read_window(const Attributes& attributes, const char* name, int64_t& size, int32_t& has_size) {
  const int64_t value = attributes.integer(name, -1);
  if (value < -1) refuse(name, "must be -1 or more");
  has_size = value >= 0;
  size = std::max<int64_t>(value, 0);
}

}  // namespace

Kernel attention_kernel(const Attributes& attributes) {
  const std::optional<float> scale = attributes.number("scale");
  softlane_attention_args options{
      .scale = scale.value_or(0),
      .has_scale = scale.has_value(),
      .causal = attributes.integer("is_causal", 0) != 0 ? SOFTLANE_CAUSAL : SOFTLANE_NOT_CAUSAL,
      .softcap = attributes.number("softcap").value_or(0)};
  read_window(attributes, "left_window_size", options.window_left, options.has_window_left);
  read_window(attributes, "right_window_size", options.window_right, options.has_window_right);
  return Attention{options, attributes.integer("q_num_heads", 0),
                   attributes.integer("kv_num_heads", 0),
                   attributes.integer("qk_matmul_output_mode", 0), attributes.integer("opset", 0)};
}

}  // namespace softlane::ort
