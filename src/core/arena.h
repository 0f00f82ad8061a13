// Cuts one block of memory into arrays. Without a block it only measures, so that a size query and
// the call itself share one layout function.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor.h"

namespace softlane::detail {

inline constexpr int64_t kCacheLine = 64;

class Arena {
 public:
  Arena() = default;
  // `base` is aligned to a cache line, and so is every array taken.
  explicit Arena(std::byte* base) : base_(base) {}

  template <class T>
  T* take(int64_t count) {
    T* array = base_ != nullptr ? reinterpret_cast<T*>(base_ + used_) : nullptr;
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), kCacheLine);
    return array;
  }

  [[nodiscard]] int64_t used() const { return used_; }

 private:
  std::byte* base_ = nullptr;
  int64_t used_ = 0;
};

}  // namespace softlane::detail
