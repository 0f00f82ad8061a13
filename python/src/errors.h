// Python exceptions, worded as the library words its own: "argument: reason".
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "binding.h"

namespace softlane::python {

[[noreturn]] void fail_value(std::string_view name, const std::string& reason);
[[noreturn]] void fail_type(std::string_view name, const std::string& reason);

// An argument that has one name in C and another in Python.
struct Renamed {
  std::string_view in_c;
  std::string_view in_python;
};

// Raises this thread's latest error, unless the status is SOFTLANE_OK.
void check(softlane_status status, std::initializer_list<Renamed> names = {});

std::string shape_text(Shape shape);

}  // namespace softlane::python
