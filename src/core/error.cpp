#include "core/error.h"

#include <array>
#include <cstdio>

namespace softlane::detail {

std::string number_text(double value) {
  std::array<char, 32> text{};
  const int length = std::snprintf(text.data(), text.size(), "%g", value);
  return {text.data(), static_cast<size_t>(length)};
}

}  // namespace softlane::detail
