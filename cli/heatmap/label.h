// Tokens as SVG text.
#pragma once

#include <string>
#include <string_view>

namespace softlane::cli {

struct Label {
  std::string markup;  // escaped, so that it stays text
  double width = 0;    // an estimate, in units of the font's size
};

// Shortens a long token, and makes white space and control characters visible.
Label label_for(std::string_view token);

}  // namespace softlane::cli
