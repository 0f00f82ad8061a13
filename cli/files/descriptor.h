// An open file, and the system's reason for a failure.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "cli/files/failure.h"

namespace softlane::cli {

[[noreturn]] inline void fail_with_errno() { fail(std::generic_category().message(errno)); }

class Descriptor {
 public:
  // Takes the result of open() or the like.
  explicit Descriptor(int descriptor) : descriptor_(descriptor) {
    if (descriptor < 0) fail_with_errno();
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(descriptor_); }

  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace softlane::cli
