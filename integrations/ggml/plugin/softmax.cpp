#include "softmax.h"

#include "softlane/softmax.h"

namespace softlane::ggml {
namespace {

enum Source { kLogits, kMask, kSinks, kSources };
enum Parameter { kScale, kMaxBias, kParameters };

// Below this, a call's fixed cost outweighs the faster kernel. A router's scores are that small.
constexpr int64_t kMinElements = 4096;

// ggml repeats a mask's two outer axes cyclically. Splitting each into [repeats, period] makes
// that a broadcast.
softlane_tensor split_by_period(const softlane_tensor& tensor, const softlane_tensor& mask) {
  softlane_tensor result = tensor;
  result.rank = 6;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t period = mask.shape[axis];
    result.shape[2 * axis] = tensor.shape[axis] / period;
    result.strides[2 * axis] = tensor.strides[axis] * period;
    result.shape[2 * axis + 1] = period;
    result.strides[2 * axis + 1] = tensor.strides[axis];
    result.shape[4 + axis] = tensor.shape[2 + axis];
    result.strides[4 + axis] = tensor.strides[2 + axis];
  }
  return result;
}

softlane_softmax_args describe(const Host& host, const Tensor& node) {
  softlane_softmax_args args{.struct_size = sizeof args,
                             .x = view(host, node.sources[kLogits]),
                             .out = view(host, &node),
                             .scale = float_parameter(node.parameters, kScale),
                             .has_scale = 1};
  if (node.sources[kMask] != nullptr) {
    const softlane_tensor mask = slice(view(host, node.sources[kMask]), 2, 0, args.x.shape[2]);
    args.x = split_by_period(args.x, mask);
    args.out = split_by_period(args.out, mask);
    args.mask = split_by_period(mask, mask);
  }
  return args;
}

}  // namespace

Refusal check_softmax(const Host& host, const Tensor& node) {
  const auto& sizes = node.sizes;
  if (sizes[0] * sizes[1] * sizes[2] * sizes[3] < kMinElements) {
    return {.reason = "too small to gain", .is_by_choice = true};
  }
  if (const Refusal refusal = check_operands(host, node, kSources, kParameters)) return refusal;
  if (node.sources[kSinks] != nullptr) return {"softlane's softmax has no sinks"};
  if (float_parameter(node.parameters, kMaxBias) > 0) return {"softlane's softmax has no ALiBi"};
  const softlane_softmax_args args = describe(host, node);
  const softlane_context context{.struct_size = sizeof context, .threads = 1};
  size_t bytes = 0;
  return refusal_of(softlane_softmax_workspace_size(&args, &context, &bytes));
}

softlane_status run_softmax(const Host& host, const Tensor& node, const softlane_context& context,
                            Workspace& workspace) {
  return workspace.call(softlane_softmax, softlane_softmax_workspace_size, describe(host, node),
                        context);
}

}  // namespace softlane::ggml
