"""Arrays in ggml's block types and in fp8."""

from __future__ import annotations

from softlane import _core
from softlane._arrays import dtype_code, dtype_name, is_torch_tensor, to_numpy
from softlane._types import Array, DType


class Quantized:
    """Rows of bytes and the type that they are in. `attention` reads one in place as k or v.

    Args:
        data: uint8 [..., tokens, bytes], in ggml's layout. It is not copied. Each row's bytes are
            adjacent; the other axes may have any strides.
        dtype: "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl", "float8_e4m3fn" or "float8_e5m2".
    """

    def __init__(self, data: Array, dtype: DType) -> None:
        code = dtype_code(dtype)
        self._data = data if is_torch_tensor(data) else to_numpy("data", data)
        if str(self._data.dtype).removeprefix("torch.") != "uint8":
            raise TypeError(f"data: must hold uint8, but holds {self._data.dtype}")
        # What the extension reads: it knows int8, but not uint8.
        self._stored = _as_bytes(self._data, "int8"), code
        self._shape = _core.stored_shape(*self._stored)

    @property
    def data(self) -> Array:
        """The bytes, as uint8 [..., tokens, bytes]."""
        return self._data

    @property
    def dtype(self) -> str:
        """The name of the type."""
        return dtype_name(self._stored[1])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in elements: that of `dequantize`'s result."""
        return self._shape

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.data, self.dtype)

    def __repr__(self) -> str:
        return f"<softlane.Quantized of shape {self.shape}, dtype={self.dtype}>"


def quantize(
    x: Array, dtype: DType, *, threads: int | None = None, isa: str | None = None
) -> Quantized:
    """Return x in one of the types of `Quantized`, with the bytes that ggml would store.

    A block type needs a last axis that is a multiple of 32. A finite element that is too large for
    the type raises ValueError. A NaN or an infinity makes its whole block NaN.
    """
    return Quantized(_as_bytes(_core.quantize(x, dtype_code(dtype), threads, isa), "uint8"), dtype)


def dequantize(
    x: Quantized | Array,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
) -> Array:
    """Return the elements of a `Quantized` or of an fp8 array, as float32 or in `out`."""
    return _core.dequantize(x.data if isinstance(x, Quantized) else x, x, out, threads, isa)


def _as_bytes(data: Array, name: str) -> Array:
    if is_torch_tensor(data):
        import torch

        return data.view(getattr(torch, name))
    return data.view(name)
