// Numbers as people and programs spell them.
#pragma once

#include <optional>
#include <string_view>

namespace softlane::cli {

// `decimal` is '.' or ','. The other mark, an apostrophe or a no-break space may group thousands.
// Takes inf and nan too. Nothing if this is no number, or one too large for a double.
std::optional<double> parse_number(std::string_view cell, char decimal);

// true or false, in any letter case.
std::optional<bool> parse_truth(std::string_view cell);

// Whether it is a truth value, or a number with either decimal mark.
bool is_value(std::string_view cell);

}  // namespace softlane::cli
