#include "core/entry.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <new>

#include "core/isa.h"

namespace softlane::detail {
namespace {

// Far above any struct of ours: a larger size is an uninitialised one, and must not be read.
constexpr size_t kMaxStructSize = 16384;

// A fixed buffer, so that running out of memory can be reported too.
thread_local std::array<char, 512> last_message{};

softlane_status remember(softlane_status status, const char* message) {
  (void)std::snprintf(last_message.data(), last_message.size(), "%s", message);
  return status;
}

}  // namespace

softlane_status record_failure() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return remember(failure.status(), failure.what());
  } catch (const std::bad_alloc&) {
    return remember(SOFTLANE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return remember(SOFTLANE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return remember(SOFTLANE_INTERNAL_ERROR, "unknown exception");
  }
}

const char* last_failure() noexcept { return last_message.data(); }

void copy_sized_struct(const char* name, const void* from, void* to, size_t size) {
  size_t given = 0;
  std::memcpy(&given, from, sizeof given);
  if (given < sizeof given || given > kMaxStructSize || given % sizeof given != 0) {
    fail(name, "struct_size is ", given, "; set it to the sizeof the struct");
  }
  const auto* bytes = static_cast<const char*>(from);
  const size_t known = std::min(given, size);
  if (std::any_of(bytes + known, bytes + given, [](char byte) { return byte != 0; })) {
    fail(name, "sets fields that softlane ", softlane_version(), " does not know");
  }
  std::memcpy(to, from, known);
  std::memset(static_cast<char*>(to) + known, 0, size - known);
  std::memcpy(to, &size, sizeof size);
}

Execution read_context(const softlane_context* context) {
  Execution execution{};
  if (context != nullptr) execution = read_struct("context", context);
  execution.struct_size = sizeof execution;
  execution.isa = resolve_isa(execution.isa);
  check_range("threads", execution.threads, 0, SOFTLANE_MAX_THREADS);
  if (execution.parallel_for != nullptr && execution.threads == 0) {
    fail("threads", "must say how many threads parallel_for has");
  }
  if (execution.workspace == nullptr && execution.workspace_size != 0) {
    fail("workspace", "is a null pointer, but workspace_size is ", execution.workspace_size);
  }
  return execution;
}

void check_finite(const char* name, double value) {
  if (!std::isfinite(value)) fail(name, "must be finite, but is ", value);
}

void check_range(const char* name, int64_t value, int64_t lowest, int64_t highest) {
  if (value >= lowest && value <= highest) return;
  if (lowest == highest) fail(name, "must be ", lowest, ", but is ", value);
  fail(name, "must be from ", lowest, " to ", highest, ", but is ", value);
}

}  // namespace softlane::detail
