// What the translations of ggml's nodes into softlane's calls share.
#pragma once

#include <bit>
#include <cstddef>
#include <vector>

#include "host.h"
#include "softlane/base.h"

namespace softlane::ggml {

// Why a node stays with ggml. `reason` lasts until this thread's next call of softlane.
struct Refusal {
  const char* reason = nullptr;
  bool is_by_choice = false;  // softlane could compute it, but no faster

  explicit operator bool() const { return reason != nullptr; }
};

inline Refusal refusal_of(softlane_status status) {
  return {status == SOFTLANE_OK ? nullptr : softlane_last_error()};
}

// Refuses a node with more sources or parameters than these, whose meaning we could only guess,
// and one with an operand that `view` cannot describe.
Refusal check_operands(const Host& host, const Tensor& node, size_t sources, size_t parameters);

// The same memory with its four axes from the outermost in. A null `tensor` is an absent one.
softlane_tensor view(const Host& host, const Tensor* tensor);

// `count` elements of an outer axis, from `first` on.
softlane_tensor slice(softlane_tensor tensor, int axis, int64_t first, int64_t count);

inline float float_parameter(const Parameters& parameters, size_t index) {
  return std::bit_cast<float>(parameters[index]);
}

// Memory that only grows, so that a run of tokens allocates nothing.
class Workspace {
 public:
  template <class Args>
  softlane_status call(softlane_status (*operation)(const Args*, const softlane_context*),
                       softlane_status (*size)(const Args*, const softlane_context*, size_t*),
                       const Args& args, softlane_context context) {
    size_t bytes = 0;
    if (const softlane_status status = size(&args, &context, &bytes)) return status;
    if (bytes > memory_.size()) memory_.resize(bytes);
    context.workspace = memory_.data();
    context.workspace_size = memory_.size();
    return operation(&args, &context);
  }

 private:
  std::vector<std::byte> memory_;
};

}  // namespace softlane::ggml
