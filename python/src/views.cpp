#include "views.h"

// NumPy's own API reads an array in nanoseconds, and knows ml_dtypes' bfloat16; DLPack does
// neither.
#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "errors.h"

namespace softlane::python {
namespace {

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

softlane_dtype integer_type(int64_t bytes) {
  if (bytes == 1) return SOFTLANE_I8;
  if (bytes == 4) return SOFTLANE_I32;
  return bytes == 8 ? SOFTLANE_I64 : SOFTLANE_NONE;
}

softlane_dtype float_type(int64_t bytes) {
  if (bytes == 2) return SOFTLANE_F16;
  if (bytes == 4) return SOFTLANE_F32;
  return bytes == 8 ? SOFTLANE_F64 : SOFTLANE_NONE;
}

softlane_dtype type_of(PyArrayObject* array) {
  if (PyArray_ISFLOAT(array)) return float_type(PyArray_ITEMSIZE(array));
  if (PyArray_ISSIGNED(array)) return integer_type(PyArray_ITEMSIZE(array));
  if (PyArray_ISBOOL(array)) return SOFTLANE_BOOL;
  const std::string_view name = PyArray_DESCR(array)->typeobj->tp_name;
  for (const softlane_dtype dtype : {SOFTLANE_BF16, SOFTLANE_F8_E4M3, SOFTLANE_F8_E5M2}) {
    if (name.ends_with(softlane_dtype_name(dtype))) return dtype;
  }
  return SOFTLANE_NONE;
}

softlane_dtype type_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  if (type.lanes != 1) return SOFTLANE_NONE;
  // DLPack 1.1's codes, which older releases of nanobind do not name.
  constexpr uint8_t kFloat8E4m3Fn = 10;
  constexpr uint8_t kFloat8E5m2 = 12;
  if (type.code == kFloat8E4m3Fn) return SOFTLANE_F8_E4M3;
  if (type.code == kFloat8E5m2) return SOFTLANE_F8_E5M2;
  switch (static_cast<Code>(type.code)) {
    case Code::Float:
      return float_type(type.bits / 8);
    case Code::Int:
      return integer_type(type.bits / 8);
    case Code::Bfloat:
      return type.bits == 16 ? SOFTLANE_BF16 : SOFTLANE_NONE;
    case Code::Bool:
      return type.bits == 8 ? SOFTLANE_BOOL : SOFTLANE_NONE;
    default:
      return SOFTLANE_NONE;
  }
}

PyArray_Descr* new_descriptor(softlane_dtype dtype) {
  if (dtype == SOFTLANE_F32) return PyArray_DescrFromType(NPY_FLOAT32);
  if (dtype == SOFTLANE_F16) return PyArray_DescrFromType(NPY_FLOAT16);
  if (dtype == SOFTLANE_F64) return PyArray_DescrFromType(NPY_FLOAT64);
  if (dtype == SOFTLANE_I8) return PyArray_DescrFromType(NPY_INT8);
  if (dtype != SOFTLANE_BF16) {
    fail_type("dtype", std::string("a result cannot be ") + softlane_dtype_name(dtype));
  }
  nb::object bfloat16 = nb::module_::import_("softlane._arrays").attr("numpy_bfloat16")();
  return reinterpret_cast<PyArray_Descr*>(bfloat16.release().ptr());
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

bool is_numpy_bool(nb::handle value) { return PyArray_IsScalar(value.ptr(), Bool); }
bool is_numpy_array(nb::handle value) { return PyArray_Check(value.ptr()); }
bool is_plain_numpy_array(nb::handle value) { return PyArray_CheckExact(value.ptr()); }
bool is_writable_numpy_array(nb::handle array) { return PyArray_ISWRITEABLE(as_array(array)); }

std::optional<Tensor> view_numpy(nb::handle array) {
  PyArrayObject* source = as_array(array);
  Tensor tensor{PyArray_DATA(source), type_of(source), PyArray_NDIM(source), {}, {}};
  if (tensor.dtype == SOFTLANE_NONE || tensor.rank > SOFTLANE_MAX_RANK ||
      !PyArray_ISALIGNED(source) || !PyArray_ISNOTSWAPPED(source)) {
    return std::nullopt;
  }
  // NumPy's "aligned" covers the strides too, so they are whole elements.
  const int64_t element_size = PyArray_ITEMSIZE(source);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    tensor.shape[axis] = PyArray_DIM(source, axis);
    tensor.strides[axis] = PyArray_STRIDE(source, axis) / element_size;
  }
  return tensor;
}

std::optional<Tensor> view_dlpack(const nb::dlpack::dltensor& source) {
  Tensor tensor{static_cast<char*>(source.data) + source.byte_offset, type_of(source.dtype),
                source.ndim};
  if (tensor.dtype == SOFTLANE_NONE || tensor.rank > SOFTLANE_MAX_RANK ||
      source.device.device_type != nb::device::cpu::value ||
      reinterpret_cast<uintptr_t>(tensor.data) % softlane_dtype_size(tensor.dtype) != 0) {
    return std::nullopt;
  }
  std::copy_n(source.shape, tensor.rank, tensor.shape);
  std::copy_n(source.strides, tensor.rank, tensor.strides);
  return tensor;
}

std::optional<Tensor> view_dlpack(const Lease& lease) {
  return view_dlpack({.data = const_cast<void*>(lease.data()),
                      .device = {lease.device_type(), lease.device_id()},
                      .ndim = static_cast<int32_t>(lease.ndim()),
                      .dtype = lease.dtype(),
                      .shape = const_cast<int64_t*>(lease.shape_ptr()),
                      .strides = const_cast<int64_t*>(lease.stride_ptr())});
}

nb::object new_numpy_array(Shape shape, softlane_dtype dtype) {
  std::array<npy_intp, SOFTLANE_MAX_RANK> sizes{};
  std::ranges::copy(shape, sizes.begin());
  PyObject* array =
      PyArray_NewFromDescr(&PyArray_Type, new_descriptor(dtype), static_cast<int>(shape.size()),
                           sizes.data(), nullptr, nullptr, 0, nullptr);
  if (array == nullptr) throw nb::python_error();
  return nb::steal(array);
}

}  // namespace softlane::python
