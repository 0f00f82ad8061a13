// Reads Python's numbers, flags and strings, with errors that name the argument.
#pragma once

#include <limits>
#include <string_view>

#include "binding.h"

namespace softlane::python {

inline constexpr int64_t kLowestInteger = std::numeric_limits<int64_t>::min();
inline constexpr int64_t kHighestInteger = std::numeric_limits<int64_t>::max();

int64_t read_integer(std::string_view name, nb::handle value, int64_t lowest = kLowestInteger,
                     int64_t highest = kHighestInteger);
double read_number(std::string_view name, nb::handle value);
float read_float(std::string_view name, nb::handle value);
bool read_flag(std::string_view name, nb::handle value);

// The C structs take 0 for "default", where Python has None. A 0 must not pass for one.
double read_positive_number(std::string_view name, nb::handle value);
int64_t read_size_or_none(std::string_view name, nb::handle value);

// Valid, and followed by a NUL, as long as `value` lives.
std::string_view read_text(std::string_view name, nb::handle value);

// "must be <wanted>, but is <the value, or else its type>".
std::string must_be(std::string_view wanted, nb::handle value);

}  // namespace softlane::python
