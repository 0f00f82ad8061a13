"""The matrix product beside OpenBLAS and PyTorch, and the layer beside torch.nn.MultiheadAttention.

Everything runs on one thread, so no pool spins and one process can hold all the libraries.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_info

import softlane
from clock import best_of_turn

from .tables import table

TURN_SECONDS = 0.02
TOLERANCE = 1e-4  # of the largest value


@dataclass(frozen=True)
class Way:
    library: str
    name: str
    run: Callable[[], Any]


def _product_ways(rows: int, inner: int, columns: int) -> Iterator[Way]:
    random = np.random.default_rng(1)
    a = random.standard_normal((rows, inner), np.float32)
    b = random.standard_normal((inner, columns), np.float32)
    turned = np.ascontiguousarray(b.T)
    out = np.empty((rows, columns), np.float32)
    packed = softlane.PackedMatrix(b)
    yield Way("softlane", "packed", lambda: softlane.matmul(a, packed, out=out, threads=1))
    yield Way("OpenBLAS", "row-major", lambda: np.matmul(a, b, out=out))
    yield Way("OpenBLAS", "column-major", lambda: np.matmul(a, turned.T, out=out))

    x, w, w_turned, y = map(torch.from_numpy, (a, b, turned, out))
    yield Way("PyTorch", "row-major", lambda: torch.mm(x, w, out=y))
    yield Way("PyTorch", "column-major", lambda: torch.mm(x, w_turned.T, out=y))
    # The packed forms that torch.compile gives frozen weights.
    if torch.backends.mkl.is_available():
        mkl = torch.ops.mkl
        for_mkl = mkl._mkl_reorder_linear_weight(w_turned, rows)
        yield Way(
            "PyTorch", "MKL packed", lambda: mkl._mkl_linear(x, for_mkl, w_turned, None, rows)
        )
    if torch.backends.mkldnn.is_available():
        dnn = torch.ops.mkldnn
        for_dnn = dnn._reorder_linear_weight(w_turned, rows)
        yield Way(
            "PyTorch",
            "oneDNN packed",
            lambda: dnn._linear_pointwise(x, for_dnn, None, "none", [], ""),
        )


def _layer_ways(tokens: int, width: int, heads: int) -> Iterator[Way]:
    torch.manual_seed(1)
    module = torch.nn.MultiheadAttention(width, heads, batch_first=True).eval()
    x = torch.randn(1, tokens, width)
    layer = softlane.MultiHeadAttention.from_torch(module)
    array = x.numpy()
    yield Way("softlane", "layer", lambda: layer(array, threads=1))

    def theirs(fast_path: bool) -> torch.Tensor:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        result: torch.Tensor = module(x, x, x, need_weights=False)[0]
        return result

    yield Way("PyTorch", "fast path", lambda: theirs(True))
    yield Way("PyTorch", "sdpa path", lambda: theirs(False))


def _row(case: str, target: float | None, ways: list[Way], rounds: int) -> list[str]:
    ours = np.array(np.asarray(ways[0].run()))
    for way in ways[1:]:
        if not np.abs(np.asarray(way.run()) - ours).max() <= TOLERANCE * np.abs(ours).max():
            raise SystemExit(f"compare: {case}: softlane and {way.library} ({way.name}) disagree")
    best: dict[str, tuple[float, str]] = {}
    for _ in range(rounds):
        for way in ways:
            turn = (best_of_turn(way.run, TURN_SECONDS), way.name)
            best[way.library] = min(best.get(way.library, turn), turn)
    seconds = best.pop("softlane")[0]
    speedup = min(best.values())[0] / seconds
    peers = [
        f"{best[peer][0] * 1e3:.3g} ({best[peer][1]})" if peer in best else ""
        for peer in ("OpenBLAS", "PyTorch")
    ]
    verdict = "" if target is None else f"{target}: {'met' if speedup >= target else 'missed'}"
    return [case, f"{seconds * 1e3:.3g}", *peers, f"{speedup:.2f}", verdict]


def _versions() -> str:
    blas = [pool for pool in threadpool_info() if pool["internal_api"] == "openblas"]
    if not blas:
        raise SystemExit("compare: this NumPy does not use OpenBLAS")
    return (
        f"{softlane.isa()}, one thread, f32; OpenBLAS {blas[0]['version']} with its "
        f"{blas[0]['architecture']} kernels, through NumPy; PyTorch {torch.__version__}."
    )


def report(rounds: int) -> str:
    torch.set_num_threads(1)
    products = {(512, 768, 2304): 1.0, (128, 384, 1152): 1.0, (1, 4096, 4096): None}
    with torch.inference_mode():
        rows = [
            _row("matmul " + "x".join(map(str, shape)), target, list(_product_ways(*shape)), rounds)
            for shape, target in products.items()
        ]
        rows.append(_row("layer 512x768, 12 heads", 1.1, list(_layer_ways(512, 768, 12)), rounds))
    header = ["case", "softlane ms", "OpenBLAS ms", "PyTorch ms", "over the faster", "target"]
    return f"{_versions()}\n\n{table(header, rows)}"


if __name__ == "__main__":
    print(report(int(sys.argv[1])))
