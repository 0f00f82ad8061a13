// FusedAttention: Softmax(scale * Q Kt + bias) V as exported graphs spell it, with MatMul's
// broadcasting. The Transposes around it become strides, so they copy nothing.
#include <algorithm>
#include <numeric>

#include "node.h"

namespace softlane::ort {
namespace {

enum Input { kQuery, kKeysTransposed, kValue, kBias, kScale };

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

// The size of an axis counted from the end, where -1 is the last. A missing axis has size 1.
int64_t extent(const Tensor& tensor, int axis) {
  return tensor.rank + axis < 0 ? 1 : tensor.shape[tensor.rank + axis];
}

Tensor broadcast(const char* name, const Tensor& tensor, Shape shape, int64_t rows, int64_t cols) {
  shape.insert(shape.end(), {rows, cols});
  const int rank = static_cast<int>(shape.size());
  Shape strides(rank);
  for (int axis = -rank; axis < 0; ++axis) {
    if (extent(tensor, axis) == 1) continue;
    if (extent(tensor, axis) != shape[rank + axis]) refuse(name, "does not broadcast");
    strides[rank + axis] = tensor.strides[tensor.rank + axis];
  }
  return view(tensor.data, tensor.dtype, shape, strides);
}

Tensor at_first_axis(const Tensor& tensor, int64_t index) {
  if (!present(tensor)) return tensor;
  const auto rest = static_cast<size_t>(tensor.rank - 1);
  return view(element(tensor, index * tensor.strides[0]), tensor.dtype,
              Sizes(tensor.shape + 1, rest), Sizes(tensor.strides + 1, rest));
}

void attend_any_rank(const softlane_attention_args& args, const Context& context) {
  if (args.q.rank <= 4) return attention(args, context);
  softlane_attention_args part = args;
  for (int64_t index = 0; index < args.q.shape[0]; ++index) {
    using Args = softlane_attention_args;
    for (Tensor Args::*tensor : {&Args::q, &Args::k, &Args::v, &Args::out, &Args::mask}) {
      part.*tensor = at_first_axis(args.*tensor, index);
    }
    attend_any_rank(part, context);
  }
}

struct FusedAttention {
  Shape q_order, k_order, v_order, out_order;
  int64_t softmax_axis;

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
    const int last = static_cast<int>(result.size()) - 1;
    attend_any_rank(
        {.q = broadcast("Q", q, leading, n, extent(q, -1)),
         .k = transposed(broadcast("Kt", kt, leading, extent(kt, -2), m), last - 1, last),
         .v = broadcast("V", v, leading, m, extent(v, -1)),
         .out = output(run, result),
         .scale = present(scale) ? *static_cast<const float*>(scale.data) : 1,
         .has_scale = 1,
         .mask = present(bias) ? broadcast("bias", bias, leading, n, m) : bias},
        run.context());
  }
};

}  // namespace

Kernel fused_attention_kernel(const Attributes& attributes) {
  return FusedAttention{attributes.integers("q_perm"), attributes.integers("k_perm"),
                        attributes.integers("v_perm"), attributes.integers("out_perm"),
                        attributes.integer("axis", -1)};
}

}  // namespace softlane::ort
