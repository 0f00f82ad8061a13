"""The slow way in: copies what the extension cannot read in place, or says what to do about it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softlane import _core
from softlane._types import Array, DType

_FLOAT32_MAX = np.finfo(np.float32).max


def numpy_bfloat16() -> np.dtype[Any]:
    """Return NumPy's dtype for bfloat16, which only ml_dtypes has."""
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(
            "out: a bfloat16 NumPy array needs ml_dtypes; pip install ml_dtypes"
        ) from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def dtype_code(dtype: DType) -> int:
    """Return the library's code for an element type."""
    name = str(dtype).removeprefix("torch.")
    if name not in _core.DTYPES:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            name = ""
    if dtype is None or name not in _core.DTYPES:
        raise TypeError(f"dtype: must be a type such as 'float32', but is {dtype!r}")
    return _core.DTYPES[name]


def dtype_name(code: int) -> str:
    """Return the name of the element type that has this code."""
    return next(name for name, known in _core.DTYPES.items() if known == code)


def is_torch_tensor(value: object) -> bool:
    """Return whether this is a PyTorch tensor, without importing PyTorch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_numpy(name: str, value: Array) -> NDArray[Any]:
    """Return the argument as a plain NumPy array."""
    if hasattr(value, "_stored"):
        raise TypeError(f"{name}: cannot be a Quantized; pass softlane.dequantize({name})")
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray):
        raise TypeError(
            f"{name}: the mask of a NumPy masked array would be ignored; "
            f"pass {name}.data, and what is visible as mask="
        )
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            # PyTorch's tensors have passed the checks in _tensors.py by now.
            return np.from_dlpack(value.detach() if hasattr(value, "detach") else value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise TypeError(
                f"{name}: cannot read this {type(value).__name__} ({error}); "
                "move it to the CPU, and convert it to a type that this argument takes"
            ) from error
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name}: is not a rectangular array ({error})") from error


def convert(name: str, value: Array, role: str, keep_float64: bool) -> NDArray[Any]:
    """Return an aligned array, in this machine's byte order, of a type that the role takes."""
    array = to_numpy(name, value)
    dtype = _dtype_for(name, array, role, keep_float64)
    if array.dtype == dtype and array.flags.aligned:
        return array
    # A broadcast mask stays as small as it was.
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    if dtype == np.float32 and array.dtype.itemsize > dtype.itemsize:
        distinct = _fit_float32(name, distinct, role)
    return np.broadcast_to(np.array(distinct, dtype), array.shape)


def _is_float(dtype: np.dtype[Any]) -> bool:
    # NumPy does not count the types of ml_dtypes as floats.
    return dtype.kind == "f" or dtype.name.startswith(("bfloat", "float"))


def _dtype_for(name: str, array: NDArray[Any], role: str, keep_float64: bool) -> np.dtype[Any]:
    dtype = array.dtype
    is_integer = dtype.kind in "iu"
    if role == "indices":
        if dtype.kind == "u" and array.size and array.max() > np.iinfo(np.int64).max:
            raise ValueError(f"{name}: {array.max()} is too large")
        # An empty list has NumPy's default type, float64.
        if is_integer or array.size == 0:
            return np.dtype(np.int64)
        raise TypeError(f"{name}: must hold integers, but holds {dtype.name}")
    if role in ("mask", "flags") and dtype.kind == "b":
        return dtype
    if role == "flags":
        raise TypeError(f"{name}: must hold booleans, but holds {dtype.name}; pass {name} != 0")
    if role == "mask" and is_integer:
        raise TypeError(
            f"{name}: holds integers, which could be flags or scores. If 1 means visible, pass "
            f"{name} != 0; to add it to the scores, convert it to float32"
        )
    if not is_integer and not _is_float(dtype):
        raise TypeError(f"{name}: must be an array of real numbers, but holds {dtype.name}")
    if role == "keys" and dtype == np.int8:
        return dtype
    if role != "log_sums" and dtype.name in ("float16", "bfloat16"):
        return dtype if dtype.isnative else dtype.newbyteorder("=")
    return np.dtype(np.float64 if keep_float64 and dtype.name != "float32" else np.float32)


def _fit_float32(name: str, array: NDArray[Any], role: str) -> NDArray[Any]:
    too_large = np.isfinite(array) & (np.abs(array) > _FLOAT32_MAX)
    if not too_large.any():
        return array
    if role == "mask":
        # A finite mask stays finite: the lowest float64 means what the lowest float32 does.
        return np.where(too_large, np.copysign(_FLOAT32_MAX, array), array)
    raise ValueError(
        f"{name}: holds {array[too_large].flat[0]}, and arithmetic is float32; "
        "scale it down, or pass isa='reference' for float64"
    )
