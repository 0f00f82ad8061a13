#include "cli/files/number.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string>

#include "cli/files/text.h"

namespace softlane::cli {
namespace {

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::optional<double> parse_magnitude(std::string_view text, char decimal) {
  if (is_one_of(text, {"inf", "infinity", "\u221E"}))
    return std::numeric_limits<double>::infinity();
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();

  std::string plain(take_digits(text));
  const bool may_group = !plain.empty() && plain.size() <= 3 && plain[0] != '0';
  while (may_group &&
         (take(text, decimal == '.' ? "," : ".") || take(text, "'") || take(text, "\u00A0"))) {
    const std::string_view group = take_digits(text);
    if (group.size() != 3) return std::nullopt;
    plain += group;
  }
  if (take(text, {&decimal, 1})) plain += '.';
  if (text.find_first_not_of("0123456789e+-") != std::string_view::npos) return std::nullopt;
  plain += text;
  if (plain.find_first_of("0123456789.") != 0) return std::nullopt;

  char* end = nullptr;
  const double value = std::strtod(plain.c_str(), &end);  // the command never leaves the C locale
  if (*end != '\0' || std::isinf(value)) return std::nullopt;
  return value;
}

}  // namespace

std::optional<double> parse_number(std::string_view cell, char decimal) {
  const std::string lower = lower_case(cell);
  std::string_view text = lower;
  const bool negative = take(text, "-");
  if (!negative) take(text, "+");
  const std::optional<double> magnitude = parse_magnitude(text, decimal);
  return magnitude && negative ? -*magnitude : magnitude;
}

std::optional<bool> parse_truth(std::string_view cell) {
  const std::string lower = lower_case(cell);
  if (!is_one_of(lower, {"true", "false"})) return std::nullopt;
  return lower == "true";
}

bool is_value(std::string_view cell) {
  return parse_number(cell, '.') || parse_number(cell, ',') || parse_truth(cell).has_value();
}

}  // namespace softlane::cli
