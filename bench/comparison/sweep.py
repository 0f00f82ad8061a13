"""The shapes between and around the workloads, where a kernel may have cliffs.

To add cases, add a series. Each case is timed beside the peers, and its cost per unit of work is
compared with that of the case before it, or with the first case's in a series of alternatives.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from .cases import Attention, Case, Softmax


@dataclass(frozen=True)
class Series:
    cases: list[Case]
    alternatives: bool = False


def _vary(base: Case, field: str, values: Iterable[Any], *also: str) -> list[Case]:
    return [
        replace(base, name=f"{base.group}/{field}={value}", **dict.fromkeys((field, *also), value))
        for value in values
    ]


def _around(*sizes: int) -> list[int]:
    return [size + step for size in sizes for step in (-1, 0, 1)]


def _attention_sizes() -> list[Series]:
    prefill = Attention("", "prefill", q_heads=2, kv_heads=2, n=288, m=320, d=64)
    decode = Attention("", "decode", q_heads=8, kv_heads=2, n=1, m=1024, d=64)
    causal = replace(prefill, group="causal", causal=True)
    head_sizes = [16, 17, 24, 32, 33, 40, 48, 64, 65, 72, 80, 96, 128, 129, 160, 192, 256]
    series = []
    for base in (prefill, decode):
        series.append(_vary(base, "d", head_sizes))
        series.append(_vary(replace(base, group=f"{base.group}-d192", d=192), "dv", [128, 192]))
    queries = [*range(1, 19), *_around(24, 32, 48), 63, 64]
    series += [
        _vary(replace(decode, group="few-queries", q_heads=2, m=768), "n", range(1, 65)),
        _vary(replace(decode, group="few-queries-gqa", m=512, d=128), "n", queries),
        _vary(replace(prefill, group="self"), "n", _around(16, 32, 64, 128, 256, 512), "m"),
        _vary(causal, "n", _around(16, 32, 64, 128, 256, 512, 1024), "m"),
        _vary(decode, "m", _around(16, 64, 256, 1024, 4096)),
        _vary(
            Attention("", "tiny-heads", batch=32, q_heads=16, kv_heads=16, n=1, m=1, d=16),
            "n",
            [1, 2, 4, 8, 9, 16, 17],
            "m",
        ),
    ]
    return [Series(cases) for cases in series]


def _softmax_sizes() -> list[Series]:
    widths = [2, 3, 4, 5, *_around(8, 16, 32, 64, 128, 256, 1024, 4096), 10_000, 32_768, 32_769]
    rows: list[Case] = [
        Softmax(f"softmax/cols={cols}", "softmax", max(1, 65_536 // cols), cols)
        for cols in [*widths, 65_536, 65_537, 131_072, 131_073, 262_144, 500_000, 1_000_000]
    ]
    middle = Softmax("", "middle-axis", rows=16, cols=64, inner=64)
    return [
        Series(rows),
        Series(_vary(middle, "inner", [2, 3, 4, 7, 8, 9, 16, 17, 64, 65])),
        Series(_vary(replace(middle, rows=1, inner=1024), "cols", [2, 3, 21, 64, 65, 256])),
    ]


def _alternatives() -> list[Series]:
    # Rows of 16 heads of 64 are 4 KiB apart when token-major, the worst case for a cache.
    prefill = Attention("", "prefill", q_heads=16, kv_heads=16, n=256, m=256, d=64)
    causal = replace(prefill, group="causal", causal=True)
    decode = Attention("", "decode", q_heads=32, kv_heads=8, n=1, m=1024, d=128)
    softmax = Softmax("", "softmax", rows=64, cols=1024)
    layouts = ["head-major", "token-major", "unaligned"]
    series = [
        _vary(prefill, "layout", [*layouts, "fused-qkv"]),
        _vary(causal, "layout", [*layouts, "fused-qkv"]),
        _vary(decode, "layout", layouts),
        _vary(softmax, "layout", ["head-major", "unaligned"]),
    ]
    # Trained models' scores have deviations of a few units to some tens.
    series += [_vary(base, "deviation", [1, 8, 30]) for base in (prefill, causal, decode, softmax)]
    return [Series(cases, alternatives=True) for cases in series]


def all_series() -> list[Series]:
    return _attention_sizes() + _softmax_sizes() + _alternatives()
