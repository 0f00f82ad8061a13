// Memory for benchmarks. Kernels and limit loops get the same kind, so their ratios are fair.
#pragma once

#include <cstdint>
#include <memory>

#include "softlane/softlane.hpp"

namespace softlane::measure {

// A row-major tensor, aligned to a cache line. Copies share the elements, so a lambda that
// captures one keeps it alive.
class Buffer {
 public:
  Buffer() = default;
  // Zeros, with every page touched.
  explicit Buffer(Sizes shape, softlane_dtype dtype = SOFTLANE_F32);
  // Normal values of a float type, or of I8 (clamped).
  static Buffer normal(Sizes shape, uint64_t seed, softlane_dtype dtype = SOFTLANE_F32,
                       double deviation = 1);

  operator Tensor() const { return tensor_; }
  template <class T = float>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(tensor_.data);
  }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] size_t bytes() const { return size_ * softlane_dtype_size(tensor_.dtype); }

 private:
  std::shared_ptr<void> memory_;
  Tensor tensor_{};
  int64_t size_ = 0;
};

}  // namespace softlane::measure
