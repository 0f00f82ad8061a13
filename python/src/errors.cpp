#include "errors.h"

#include <algorithm>

namespace softlane::python {
namespace {

[[noreturn]] void raise(PyObject* type, std::string_view message) {
  // A message can quote the environment, which need not be UTF-8.
  const nb::object text = nb::steal(
      PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "replace"));
  if (text.is_valid()) PyErr_SetObject(type, text.ptr());
  throw nb::python_error();
}

PyObject* exception_for(softlane_status status) {
  switch (status) {
    case SOFTLANE_INVALID_ARGUMENT:
    case SOFTLANE_UNAVAILABLE_ISA:
      return PyExc_ValueError;
    case SOFTLANE_INVALID_TYPE:
      return PyExc_TypeError;
    case SOFTLANE_OUT_OF_MEMORY:
      return PyExc_MemoryError;
    default:
      return PyExc_RuntimeError;
  }
}

}  // namespace

void fail_value(std::string_view name, const std::string& reason) {
  raise(PyExc_ValueError, std::string(name) + ": " + reason);
}

void fail_type(std::string_view name, const std::string& reason) {
  raise(PyExc_TypeError, std::string(name) + ": " + reason);
}

void check(softlane_status status, std::initializer_list<Renamed> names) {
  if (status == SOFTLANE_OK) return;
  std::string message = softlane_last_error();
  const auto rename = [&](size_t begin, size_t end) {
    const std::string_view name = std::string_view(message).substr(begin, end - begin);
    const auto* renamed = std::ranges::find(names, name, &Renamed::in_c);
    if (renamed != names.end()) message.replace(begin, name.size(), renamed->in_python);
  };
  // A message starts with an argument, and may end with another: "grad_x: overlaps out".
  rename(0, message.find(':'));
  rename(message.rfind(' ') + 1, message.size());
  raise(exception_for(status), message);
}

std::string shape_text(Shape shape) {
  std::string text = "[";
  for (const int64_t size : shape) text.append(text.size() > 1 ? ", " : "") += std::to_string(size);
  return text + "]";
}

}  // namespace softlane::python
