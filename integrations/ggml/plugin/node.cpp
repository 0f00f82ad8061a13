#include "node.h"

#include <algorithm>
#include <string_view>

namespace softlane::ggml {
namespace {

struct Type {
  std::string_view ggml_name;
  softlane_dtype dtype;
};
constexpr Type kElementTypes[] = {{"f32", SOFTLANE_F32},
                                  {"f16", SOFTLANE_F16},
                                  {"i32", SOFTLANE_I32},
                                  {"bf16", SOFTLANE_BF16},
                                  {"f8_e4m3", SOFTLANE_F8_E4M3}};
constexpr Type kBlockTypes[] = {{"q8_0", SOFTLANE_Q8_0}, {"q4_0", SOFTLANE_Q4_0},
                                {"q4_1", SOFTLANE_Q4_1}, {"q5_0", SOFTLANE_Q5_0},
                                {"q5_1", SOFTLANE_Q5_1}, {"iq4_nl", SOFTLANE_IQ4_NL}};

softlane_dtype dtype_of(const Host& host, const Tensor& tensor) {
  const std::string_view name = host.type_name(tensor.type);
  for (const Type& type : kElementTypes) {
    if (type.ggml_name == name) return type.dtype;
  }
  for (const Type& type : kBlockTypes) {
    if (type.ggml_name == name) return type.dtype;
  }
  return SOFTLANE_NONE;
}

bool has_blocks(softlane_dtype dtype) {
  return std::ranges::any_of(kBlockTypes, [&](const Type& type) { return type.dtype == dtype; });
}

// The bytes that a stride of 1 stands for.
int64_t stride_unit(softlane_dtype dtype) {
  return has_blocks(dtype) ? 1 : static_cast<int64_t>(softlane_dtype_size(dtype));
}

}  // namespace

Refusal check_operands(const Host& host, const Tensor& node, size_t sources, size_t parameters) {
  const auto is_set = [](auto value) { return value != decltype(value){}; };
  if (std::any_of(node.sources.begin() + sources, node.sources.end(), is_set) ||
      std::any_of(node.parameters.begin() + parameters, node.parameters.end(), is_set)) {
    return {"an operand or option that this plug-in does not know"};
  }
  for (const Tensor* source : node.sources) {
    if (source == nullptr) continue;
    const softlane_dtype dtype = dtype_of(host, *source);
    if (dtype == SOFTLANE_NONE) return {"an element type that softlane does not read"};
    const size_t unit = stride_unit(dtype);
    if (std::ranges::any_of(source->strides, [&](size_t bytes) { return bytes % unit != 0; })) {
      return {"a stride that is not a whole number of elements"};
    }
  }
  return {};
}

softlane_tensor view(const Host& host, const Tensor* tensor) {
  if (tensor == nullptr) return {};
  softlane_tensor result{.data = tensor->data, .dtype = dtype_of(host, *tensor), .rank = 4};
  const int64_t unit = stride_unit(result.dtype);
  for (int axis = 0; axis < 4; ++axis) {
    result.shape[axis] = tensor->sizes[3 - axis];
    result.strides[axis] = static_cast<int64_t>(tensor->strides[3 - axis]) / unit;
  }
  if (has_blocks(result.dtype)) result.strides[3] = 1;
  return result;
}

softlane_tensor slice(softlane_tensor tensor, int axis, int64_t first, int64_t count) {
  if (first != 0) {
    const int64_t offset = first * tensor.strides[axis] * stride_unit(tensor.dtype);
    tensor.data = static_cast<std::byte*>(tensor.data) + offset;
  }
  tensor.shape[axis] = count;
  return tensor;
}

}  // namespace softlane::ggml
