// Memory that an object owns: aligned to a cache line, and not initialised.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "common/arena.h"

namespace softlane::detail {

class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t bytes)
      : memory_(::operator new(static_cast<size_t>(bytes), kAlignment)) {}

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory, kAlignment); }
  };
  std::unique_ptr<void, Free> memory_;
};

}  // namespace softlane::detail
