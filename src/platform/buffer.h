// Memory that an object owns: aligned to a cache line, and not initialised.
#pragma once

#include <cstddef>
#include <memory>

#include "core/arena.h"

namespace softlane::detail {

class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t bytes);

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory); }
  };
  std::unique_ptr<void, Free> memory_;
  std::byte* data_ = nullptr;
};

}  // namespace softlane::detail
