"""Writes ggml_blocks.npz: some blocks of floats, ggml's bytes for them, and what ggml reads back.

    python make_ggml_blocks.py PATH/libggml-base.so

The committed file is from the llama.cpp in llama-cpp-python 0.3.38, built for x86-64. A build that
fuses multiplications and additions, as GCC's for Arm does, rounds a few ties the other way.
"""

import ctypes
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = {"q8_0": 34, "q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "iq4_nl": 18}


def blocks() -> NDArray[np.float32]:
    """Return no block of zeros: for that, ggml's iq4_nl repeats the codes of the block before."""
    rng = np.random.default_rng(0)
    ramp = np.arange(32.0)
    return np.array(
        [
            *(rng.standard_normal(32) * size for size in 10.0 ** np.arange(-9, 5)),
            rng.standard_normal(32) + 100,
            rng.standard_normal(32) - 100,
            rng.standard_cauchy(32),
            np.full(32, -3.0),
            ramp - 15.5,  # the two extremes tie
            15.5 - ramp,
            np.r_[127, ramp[1:] - 16.5],  # each type's ties between two codes
            np.r_[127, np.full(31, np.nextafter(np.float32(0.5), 0))],
            np.r_[-127, -115.5, -93.5, -74, -4.5, 7, 19, 101, ramp[8:]],
            (ramp - 16) / 2,
            np.r_[-16, ramp[1:] - 16.5],
            ramp.clip(0, 30) / 2,
            np.r_[1, -0.0, 0.0, ramp[3:]],  # the minimum keeps the first zero's sign
            np.r_[1, 0.0, -0.0, ramp[3:]],
        ],
        np.float32,
    )


def convert(
    ggml: ctypes.CDLL, function: str, source: NDArray[np.generic], to: NDArray[np.generic]
) -> None:
    getattr(ggml, function)(source.ctypes, to.ctypes, ctypes.c_int64(32 * len(source)))


def main() -> None:
    ggml = ctypes.CDLL(sys.argv[1])
    x = blocks()
    arrays = {}
    for dtype, size in BLOCK_BYTES.items():
        stored, back = np.zeros((len(x), size), np.uint8), np.zeros_like(x)
        convert(ggml, f"quantize_row_{dtype}_ref", x, stored)
        convert(ggml, f"dequantize_row_{dtype}", stored, back)
        arrays |= {dtype: stored, f"{dtype}_back": back}
    np.savez_compressed(Path(__file__).with_name("ggml_blocks.npz"), x=x, **arrays)


if __name__ == "__main__":
    main()
