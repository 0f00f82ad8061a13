"""The time that each case would take at the FMA peak, the read bandwidth or memcpy's speed."""

import ctypes
from collections.abc import Iterator

from ..data import AttentionInputs, SoftmaxInputs
from . import NativeCall, Way, load_adapter

_adapter = load_adapter("limit")
_adapter.limit_isa.restype = _adapter.limit_cpu.restype = ctypes.c_char_p


def version() -> str:
    return f"{_adapter.limit_cpu().decode()}, {_adapter.limit_isa().decode()}"


def _limit(kind: str, work: float, threads: int) -> Way:
    amount = ctypes.c_double()
    call = NativeCall(_adapter, f"limit_{kind}", int(work), threads, ctypes.byref(amount))
    return Way(kind, call, None, work / amount.value)


def attention(inputs: AttentionInputs, threads: int) -> Iterator[Way]:
    if inputs.case.group == "decode":
        yield _limit("read", inputs.k.nbytes + inputs.v.nbytes, threads)
    else:
        yield _limit("fma", inputs.case.work, threads)


backward = attention


def softmax(inputs: SoftmaxInputs, threads: int) -> Iterator[Way]:
    if inputs.mask is None:
        yield _limit("memcpy", inputs.case.work, threads)
