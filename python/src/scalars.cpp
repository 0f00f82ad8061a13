#include "scalars.h"

#include <cmath>

#include "errors.h"
#include "views.h"

namespace softlane::python {

std::string must_be(std::string_view wanted, nb::handle value) {
  constexpr size_t kLongestShown = 40;
  std::string shown = nb::repr(value).c_str();
  if (shown.size() > kLongestShown) shown = std::string("a ") + Py_TYPE(value.ptr())->tp_name;
  return "must be " + std::string(wanted) + ", but is " + shown;
}

int64_t read_integer(std::string_view name, nb::handle value, int64_t lowest, int64_t highest) {
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (PyBool_Check(value.ptr()) || PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    fail_type(name, must_be("an integer", value));
  }
  if (overflow == 0 && integer >= lowest && integer <= highest) return integer;
  const bool open_ended = overflow == 0 && highest == kHighestInteger;
  const std::string from = std::to_string(lowest);
  fail_value(name, must_be(open_ended ? from + " or more"
                                      : "from " + from + " to " + std::to_string(highest),
                           value));
}

int64_t read_size_or_none(std::string_view name, nb::handle value) {
  return value.is_none() ? 0 : read_integer(name, value, 1);
}

double read_number(std::string_view name, nb::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (PyBool_Check(value.ptr()) || PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    fail_type(name, must_be("a number", value));
  }
  return number;
}

float read_float(std::string_view name, nb::handle value) {
  const double number = read_number(name, value);
  if (!(std::abs(number) <= std::numeric_limits<float>::max())) {
    fail_value(name, must_be("finite as a float32", value));
  }
  return static_cast<float>(number);
}

double read_positive_number(std::string_view name, nb::handle value) {
  const double number = read_number(name, value);
  if (!(number > 0)) fail_value(name, must_be("above 0", value));
  return number;
}

bool read_flag(std::string_view name, nb::handle value) {
  if (!PyBool_Check(value.ptr()) && !is_numpy_bool(value)) {
    if (PyLong_Check(value.ptr())) return read_integer(name, value, 0, 1) != 0;
    fail_type(name, must_be("True or False", value));
  }
  return PyObject_IsTrue(value.ptr()) == 1;
}

std::string_view read_text(std::string_view name, nb::handle value) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) {
    PyErr_Clear();
    fail_type(name, must_be("a string", value));
  }
  const std::string_view whole(text, static_cast<size_t>(size));
  // The library would stop reading there.
  if (whole.find('\0') != std::string_view::npos) fail_value(name, must_be("free of NULs", value));
  return whole;
}

}  // namespace softlane::python
