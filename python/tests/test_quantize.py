import pickle
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import softlane
from support import assert_same_bits, normal

BLOCK_TYPES = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl"]
FP8_TYPES = ["float8_e4m3fn", "float8_e5m2"]
ISAS = [*softlane.available_isas(), "reference"]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", BLOCK_TYPES)
def test_the_bytes_are_ggmls(dtype, isa):
    with np.load(Path(__file__).parent / "data" / "ggml_blocks.npz") as ggml:
        x, stored, back = ggml["x"], ggml[dtype], ggml[f"{dtype}_back"]
    np.testing.assert_array_equal(softlane.quantize(x, dtype, isa=isa).data, stored, strict=True)
    assert_same_bits(softlane.dequantize(softlane.Quantized(stored, dtype), isa=isa), back)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", FP8_TYPES)
def test_fp8_is_that_of_ml_dtypes(dtype, isa):
    fp8 = getattr(ml_dtypes, dtype)
    every_code = np.arange(256, dtype=np.uint8).view(fp8)
    values = every_code.astype(np.float32)
    np.testing.assert_array_equal(softlane.dequantize(every_code, isa=isa), values)

    steps = np.sort(values[np.isfinite(values)])
    ties = (steps[1:] + steps[:-1]) / 2
    x = np.concatenate([steps, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    np.testing.assert_array_equal(
        softlane.quantize(x, fp8, isa=isa).data, x.astype(fp8).view(np.uint8)
    )


@pytest.mark.parametrize("k_type", BLOCK_TYPES + FP8_TYPES)
@pytest.mark.parametrize(
    "dim", [32, 128]
)  # between these, f32 keys have another order of summation
def test_attention_reads_them_in_place(rng, k_type, dim):
    q = normal(rng, 2, 3, 4, 5, dim)
    k = softlane.quantize(normal(rng, 2, 3, 70, 2, dim), k_type)
    k = softlane.Quantized(k.data.swapaxes(2, 3), k_type)  # token-major, as in llama.cpp
    v = normal(rng, 2, 3, 2, 70, 32)
    for stored in softlane.quantize(v, "q5_1"), v.astype(ml_dtypes.float8_e5m2):
        expected = softlane.attention(q, softlane.dequantize(k), softlane.dequantize(stored))
        assert_same_bits(softlane.attention(q, k, stored), expected)


def test_attention_copies_no_stored_array():
    k = softlane.quantize(np.ones((4096, 64), np.float32), "q8_0")
    v = np.ones((4096, 64), ml_dtypes.float8_e4m3fn)
    tracemalloc.start()
    softlane.attention(np.ones((1, 64), np.float32), k, v)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < v.nbytes / 4


def test_gradients_widen_fp8(rng):
    q = normal(rng, 5, 8)
    k = q.astype(ml_dtypes.float8_e4m3fn)
    out, lse = softlane.attention(q, k, k, return_lse=True)
    wide = k.astype(np.float32)
    assert_same_bits(
        softlane.attention_backward(q, q, k, k, out, lse)[1],
        softlane.attention_backward(q, q, wide, wide, out, lse)[1],
    )


def test_a_quantized_wraps_its_bytes(rng):
    whole = softlane.quantize(normal(rng, 2, 5, 64), "q4_0")
    assert (whole.shape, whole.dtype, whole.data.shape) == ((2, 5, 64), "q4_0", (2, 5, 36))
    part = softlane.Quantized(whole.data[::-1, 1::2, 18:], "q4_0")
    assert np.shares_memory(part.data, whole.data)
    assert_same_bits(softlane.dequantize(part), softlane.dequantize(whole)[::-1, 1::2, 32:])
    assert_same_bits(
        softlane.dequantize(pickle.loads(pickle.dumps(part))), softlane.dequantize(part)
    )
    for shape in (0, 32), (3, 0):
        assert softlane.dequantize(softlane.quantize(np.zeros(shape), "q8_0")).shape == shape


def test_bad_input_is_named():
    x = np.zeros((3, 64), np.float32)
    data = softlane.quantize(x, "q8_0").data
    with pytest.raises(ValueError, match=r"^x: .*multiple of 32"):
        softlane.quantize(x[:, :40], "q8_0")
    for dtype in "float16", "q4_k", None:
        with pytest.raises(TypeError, match=r"^dtype: "):
            softlane.quantize(x, dtype)
    with pytest.raises(ValueError, match=r"^data: its rows have 68 bytes"):
        softlane.Quantized(data, "q4_0")
    with pytest.raises(ValueError, match=r"^data: .*adjacent"):
        softlane.Quantized(data[:, ::2], "q8_0")
    with pytest.raises(TypeError, match=r"^data: must hold uint8"):
        softlane.Quantized(x, "q8_0")
    with pytest.raises(TypeError, match=r"^x: .*Quantized\(x, dtype\)"):
        softlane.dequantize(data)
    with pytest.raises(TypeError, match=r"^x: cannot be a Quantized"):
        softlane.softmax(softlane.Quantized(data, "q8_0"))
    x[2, 7] = -500
    with pytest.raises(ValueError, match=r"^x: its element \[2, 7\] is -500, .* below 464"):
        softlane.quantize(x, "float8_e4m3fn")


@pytest.mark.torch
def test_tensors_stay_tensors(rng):
    import torch

    x = torch.from_numpy(normal(rng, 2, 5, 32))
    stored = softlane.quantize(x, torch.float8_e4m3fn)
    fp8 = x.to(torch.float8_e4m3fn)
    assert torch.equal(stored.data, fp8.view(torch.uint8))
    assert torch.equal(softlane.dequantize(stored), fp8.float())
    assert torch.equal(softlane.dequantize(fp8), fp8.float())
    assert torch.equal(
        softlane.attention(x, stored, fp8), softlane.attention(x, *[fp8.float()] * 2)
    )
