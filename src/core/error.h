// How a failure travels from where it is found to the C entry point, which turns it into a status.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "softlane/base.h"

namespace softlane::detail {

class Failure : public std::runtime_error {
 public:
  Failure(softlane_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] softlane_status status() const { return status_; }

 private:
  softlane_status status_;
};

std::string number_text(double value);

template <class Part>
void append_part(std::string& text, const Part& part) {
  if constexpr (std::is_integral_v<Part>) {
    text += std::to_string(part);
  } else if constexpr (std::is_floating_point_v<Part>) {
    text += number_text(part);
  } else {
    text += part;
  }
}

// Throws "argument: " followed by the parts, which are strings and numbers.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_with(softlane_status status,
                                                      std::string_view argument,
                                                      const Parts&... parts) {
  std::string message(argument);
  message += ": ";
  (append_part(message, parts), ...);
  throw Failure(status, message);
}

template <class... Parts>
[[noreturn]] void fail(std::string_view argument, const Parts&... parts) {
  fail_with(SOFTLANE_INVALID_ARGUMENT, argument, parts...);
}

}  // namespace softlane::detail
