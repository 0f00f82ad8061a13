// The frame of every C entry point. A call flows from here to its schedule, which takes the kernels
// for its ISA from dispatch/ and runs them.
#pragma once

#include <cstddef>

#include "core/error.h"
#include "core/execution.h"
#include "platform/float_environment.h"

namespace softlane::detail {

// Keeps the message of the exception being handled for softlane_last_error.
softlane_status record_failure() noexcept;
const char* last_failure() noexcept;

// Runs the body of an entry point; no exception and no floating-point flag gets out.
template <class Body>
softlane_status guarded(const Body& body) noexcept {
  const DefaultFloatEnvironment environment;
  try {
    body();
    return SOFTLANE_OK;
  } catch (...) {
    return record_failure();
  }
}

template <class T>
T& require_pointer(const char* name, T* pointer) {
  if (pointer == nullptr) fail(name, "is a null pointer");
  return *pointer;
}

void copy_sized_struct(const char* name, const void* from, void* to, size_t size);

// The caller's struct as this release defines it: fields that an older caller lacks are zero, and a
// newer caller's extra fields must be zero.
template <class Args>
Args read_struct(const char* name, const Args* args) {
  Args copy;
  copy_sized_struct(name, &require_pointer(name, args), &copy, sizeof copy);
  return copy;
}

Execution read_context(const softlane_context* context);

// An option whose zero means "default" unless its has_ flag is set.
template <class T>
constexpr bool is_set(T value, int32_t has_value) {
  return has_value != 0 || value != 0;
}

void check_finite(const char* name, double value);
void check_range(const char* name, int64_t value, int64_t lowest, int64_t highest);

}  // namespace softlane::detail
