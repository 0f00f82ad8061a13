"""oneDNN's softmax primitive, after its binary add where there is a mask."""

import ctypes
from collections.abc import Iterator

from ..data import SoftmaxInputs, empty
from . import NativeCall, Way, load_adapter

_adapter = load_adapter("onednn")
_adapter.onednn_version.restype = ctypes.c_char_p


def version() -> str:
    return str(_adapter.onednn_version().decode())


def softmax(inputs: SoftmaxInputs, threads: int) -> Iterator[Way]:
    """A boolean mask is converted to an additive one beforehand."""
    _adapter.omp_set_num_threads(threads)
    x, out = inputs.x, empty(inputs.x.shape)
    call = NativeCall(_adapter, "softmax", *x.shape, inputs.case.axis, x, inputs.additive, out)
    yield Way("softmax" if inputs.mask is None else "add, softmax", call, lambda: out)
