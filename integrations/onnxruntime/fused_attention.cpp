// FusedAttention: Softmax(scale * Q Kt + bias) V as exported graphs spell it, with MatMul's
// broadcasting. The Transposes around it become strides, so they copy nothing.
#include <algorithm>
#include <limits>
#include <numeric>

#include "node.h"
#include "steps.h"

namespace softlane::ort {
namespace {

enum Input { kQuery, kKeysTransposed, kValue, kBias, kScale, kFill };

// What Transpose gives. No order leaves the tensor as it is.
Tensor permuted(const char* name, const Tensor& tensor, const Shape& order) {
  if (order.empty()) return tensor;
  Shape axes(tensor.rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) refuse(name, "is no order of the tensor's axes");
  Tensor result = tensor;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    result.shape[axis] = tensor.shape[order[axis]];
    result.strides[axis] = tensor.strides[order[axis]];
  }
  return result;
}

// A fill is -1e30 or less, so it has no weight in a row whose log-sum-exp is above this.
constexpr float kOutweighsFills = -1e29F;

// The fused kernel takes a filled score for a hidden key, and lets a NaN through. The log-sum-exp
// shows the rows in which that matters.
bool needs_steps(float lse, const ScoreEdits& edits) {
  return (present(edits.fill) && lse < kOutweighsFills) ||
         (edits.zeroes_nan && !(lse < std::numeric_limits<float>::infinity()));
}

void attend_four_axes(softlane_attention_args args, const ScoreEdits& edits,
                      const Context& context) {
  if (!fits_fused_kernel(args)) return attend_in_steps(args, edits, context);
  if (!present(edits.fill) && !edits.zeroes_nan) return attention(args, context);
  const int64_t heads = args.q.shape[1];
  const int64_t queries = args.q.shape[2];
  std::vector<float> lse(args.q.shape[0] * heads * queries);
  args.lse = view(lse.data(), {args.q.shape[0], heads, queries});
  attention(args, context);

  const auto is_special = [&](float row_lse) { return needs_steps(row_lse, edits); };
  for (int64_t index = 0; index < args.q.shape[0] * heads; ++index) {
    const auto begin = lse.begin() + index * queries;
    const auto end = begin + queries;
    for (auto first = std::find_if(begin, end, is_special); first != end;) {
      const auto last = std::find_if_not(first, end, is_special);
      attend_in_steps(args, edits, {index / heads, index % heads, first - begin, last - begin},
                      context);
      first = std::find_if(last, end, is_special);
    }
  }
}

void attend_any_rank(const softlane_attention_args& args, const ScoreEdits& edits,
                     const Context& context) {
  if (args.q.rank == 4) return attend_four_axes(args, edits, context);
  softlane_attention_args part = args;
  for (int64_t index = 0; index < args.q.shape[0]; ++index) {
    using Args = softlane_attention_args;
    for (Tensor Args::*tensor : {&Args::q, &Args::k, &Args::v, &Args::out, &Args::mask}) {
      part.*tensor = at_first_axis(args.*tensor, index);
    }
    attend_any_rank(part, {at_first_axis(edits.fill, index), edits.zeroes_nan}, context);
  }
}

struct FusedAttention {
  Shape q_order, k_order, v_order, out_order;
  int64_t softmax_axis;
  bool zeroes_nan;

  // The node's output, as a view in the order of axes that the last MatMul would have given.
  [[nodiscard]] Tensor output(const Run& run, const Shape& shape) const {
    const Tensor stored = permuted("out_perm", view(nullptr, SOFTLANE_F32, shape), out_order);
    Shape inverse(out_order.size());
    for (size_t axis = 0; axis < out_order.size(); ++axis) inverse[out_order[axis]] = axis;
    return permuted("out_perm", run.output(0, shape_of(stored)), inverse);
  }

  void operator()(const Run& run) const {
    const Tensor q = permuted("q_perm", run.input(kQuery), q_order);
    const Tensor kt = permuted("k_perm", run.input(kKeysTransposed), k_order);
    const Tensor v = permuted("v_perm", run.input(kValue), v_order);
    const Tensor bias = run.input(kBias);
    const Tensor scale = run.input(kScale);
    if (std::min({q.rank, kt.rank, v.rank}) < 2) refuse("Q, Kt and V", "need 2 axes or more");
    if (std::ranges::count(shape_of(scale), 1) != scale.rank) refuse("scale", "must be one number");
    const int score_rank = std::max({q.rank, kt.rank, bias.rank});
    if (softmax_axis != -1 && softmax_axis != score_rank - 1) refuse("axis", "must be the last");

    Shape leading;
    for (int axis = -std::max(score_rank, v.rank); axis < -2; ++axis) {
      int64_t size = 1;
      for (const Tensor* tensor : {&q, &kt, &v, &bias})
        size = size == 1 ? extent(*tensor, axis) : size;
      leading.push_back(size);
    }
    const int64_t n = extent(q, -2) == 1 ? extent(bias, -2) : extent(q, -2);
    const int64_t m = extent(v, -2);
    Shape result = leading;
    result.insert(result.end(), {n, extent(v, -1)});
    while (leading.size() < 2) leading.insert(leading.begin(), 1);
    const int last = static_cast<int>(leading.size()) + 1;
    attend_any_rank(
        {.q = broadcast("Q", q, leading, n, extent(q, -1)),
         .k = transposed(broadcast("Kt", kt, leading, extent(kt, -2), m), last - 1, last),
         .v = broadcast("V", v, leading, m, extent(v, -1)),
         .out = broadcast("Y", output(run, result), leading, n, extent(v, -1)),
         .scale = present(scale) ? *static_cast<const float*>(scale.data) : 1,
         .has_scale = 1,
         .mask = broadcast("bias", bias, leading, n, m)},
        {broadcast("fill", run.input(kFill), leading, n, m), zeroes_nan}, run.context());
  }
};

}  // namespace

Kernel fused_attention_kernel(const Attributes& attributes) {
  return FusedAttention{attributes.integers("q_perm"),  attributes.integers("k_perm"),
                        attributes.integers("v_perm"),  attributes.integers("out_perm"),
                        attributes.integer("axis", -1), attributes.integer("zeroes_nan", 0) != 0};
}

}  // namespace softlane::ort
