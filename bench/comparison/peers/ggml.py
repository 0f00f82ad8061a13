"""ggml, built for this CPU, with f32 keys and values."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..data import AttentionInputs, SoftmaxInputs, empty, packed
from . import NativeCall, Way, load_adapter

_adapter = load_adapter("ggml")


def version() -> str:
    return (Path(os.environ["SOFTLANE_PEERS"]) / "ggml" / "VERSION").read_text().strip()


def attention(inputs: AttentionInputs, threads: int) -> Iterator[Way]:
    case = inputs.case
    mask = None
    if case.causal:
        mask = packed(np.triu(np.full((case.n, case.m), -np.inf, np.float16), 1))
    sizes = np.array(
        [case.batch, case.q_heads, case.kv_heads, case.n, case.m, case.d, case.value_dim], np.int64
    )
    q, k, v = inputs.q, inputs.k, inputs.v
    token_major = empty((case.batch, case.n, case.q_heads, case.value_dim))
    flash = NativeCall(_adapter, "flash_attention", sizes, q, k, v, mask, token_major, threads)
    yield Way("flash_attn_ext", flash, lambda: token_major.swapaxes(1, 2))

    out, v = empty(inputs.out_shape), packed(v.swapaxes(2, 3))
    unfused = NativeCall(_adapter, "unfused_attention", sizes, q, k, v, mask, out, threads)
    yield Way("mul_mat, soft_max_ext, mul_mat", unfused, lambda: out)


def softmax(inputs: SoftmaxInputs, threads: int) -> Iterator[Way]:
    """It has only the last axis and additive masks, so a boolean one is converted beforehand."""
    if inputs.case.inner == 1:
        x, out = inputs.x, empty(inputs.x.shape)
        call = NativeCall(_adapter, "softmax", *x.shape, x, inputs.additive, out, threads)
        yield Way("soft_max_ext", call, lambda: out)
