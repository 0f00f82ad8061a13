// How the harness and the command fail.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace softlane::harness {

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw std::runtime_error(join(parts...));
}

}  // namespace softlane::harness
