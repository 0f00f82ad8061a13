// How the command's code fails.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace softlane::cli {

class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Failure(join(parts...));
}

// Runs `work`, and puts `place` before the message of any failure in it.
template <class Work>
auto at_place(const std::string& place, const Work& work) {
  try {
    return work();
  } catch (const Failure& failure) {
    fail(place, ": ", failure.what());
  }
}

}  // namespace softlane::cli
