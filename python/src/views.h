// Sees NumPy arrays and DLPack tensors as the library's tensors, without a copy.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include "binding.h"

namespace softlane::python {

// Keeps a DLPack tensor's memory alive.
using Lease = nb::ndarray<nb::ro>;

void import_numpy();
bool is_numpy_bool(nb::handle value);

// Any NumPy array, and one that is no subclass: a subclass can mean more than its elements say.
bool is_numpy_array(nb::handle value);
bool is_plain_numpy_array(nb::handle value);
bool is_writable_numpy_array(nb::handle array);

// Each gives nothing for a type, byte order, alignment, rank or device that the library lacks.
std::optional<Tensor> view_numpy(nb::handle array);
std::optional<Tensor> view_dlpack(const nb::dlpack::dltensor& source);
std::optional<Tensor> view_dlpack(const Lease& lease);

// An uninitialised row-major array, of any float type or int8.
nb::object new_numpy_array(Shape shape, softlane_dtype dtype);

}  // namespace softlane::python
