// Between ONNX Runtime and softlane: a node's attributes, and one run's tensors and threads.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "softlane/softlane.hpp"

namespace softlane::ort {

using Shape = std::vector<int64_t>;

[[noreturn]] void refuse(const std::string& argument, const std::string& reason);

inline bool present(const Tensor& tensor) { return tensor.dtype != SOFTLANE_NONE; }
inline Shape shape_of(const Tensor& tensor) { return {tensor.shape, tensor.shape + tensor.rank}; }

// The address `offset` elements from the tensor's first.
inline char* element(const Tensor& tensor, int64_t offset) {
  return static_cast<char*>(tensor.data) +
         offset * static_cast<int64_t>(softlane_dtype_size(tensor.dtype));
}

// The size of an axis counted from the end, where -1 is the last. A missing axis has size 1.
inline int64_t extent(const Tensor& tensor, int axis) {
  return tensor.rank + axis < 0 ? 1 : tensor.shape[tensor.rank + axis];
}

// These two leave an absent tensor absent.
Tensor broadcast(const char* name, const Tensor& tensor, Shape leading, int64_t rows, int64_t cols);
Tensor at_first_axis(const Tensor& tensor, int64_t index);

// [batch, heads, tokens, dim] as it is, or as a view of [batch, tokens, heads * dim].
Tensor by_head(const std::string& name, const Tensor& tensor, int64_t heads);

class Attributes {
 public:
  explicit Attributes(const OrtKernelInfo* info) : info_(info) {}

  [[nodiscard]] int64_t integer(const char* name, int64_t fallback) const;
  [[nodiscard]] std::optional<float> number(const char* name) const;
  [[nodiscard]] Shape integers(const char* name) const;  // empty if absent

 private:
  const OrtKernelInfo* info_;
};

class Run {
 public:
  Run(OrtKernelContext* context, softlane_dtype output_type)
      : context_(context), output_type_(output_type) {}

  // These give an absent tensor for an optional one that the node leaves out.
  [[nodiscard]] Tensor input(size_t index) const;
  [[nodiscard]] Tensor output(size_t index, const Shape& shape) const;

  // Runs a call on the session's own thread pool.
  [[nodiscard]] Context context() const;

 private:
  OrtKernelContext* context_;
  softlane_dtype output_type_;
};

// An operator reads a node's attributes once, and gives what each run of that node calls.
using Kernel = std::function<void(const Run&)>;

Kernel attention_kernel(const Attributes& attributes);
Kernel fused_attention_kernel(const Attributes& attributes);
Kernel softmax_kernel(const Attributes& attributes);
Kernel log_softmax_kernel(const Attributes& attributes);
Kernel rotary_embedding_kernel(const Attributes& attributes);

}  // namespace softlane::ort
