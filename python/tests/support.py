"""Plain NumPy versions of the operations, in float64, and seeded inputs."""

import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def qkv(rng, batch=(2,), heads=4, kv_heads=2, n=5, m=9, dim=8, value_dim=6):
    return (
        normal(rng, *batch, heads, n, dim),
        normal(rng, *batch, kv_heads, m, dim),
        normal(rng, *batch, kv_heads, m, value_dim),
    )


def assert_close(actual, expected, atol=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(
        np.asarray(actual, np.float64), np.asarray(expected, np.float64), rtol=0, atol=atol
    )


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def plain_softmax(x, axis=-1):
    x = np.asarray(x, np.float64)
    top = x.max(axis, keepdims=True, initial=-np.inf)
    terms = np.exp(x - np.where(np.isfinite(top), top, 0))
    return terms / np.maximum(terms.sum(axis, keepdims=True), 1e-300)


def plain_scores(q, k, scale=None):
    k = np.repeat(k, q.shape[-3] // k.shape[-3], axis=-3) if k.ndim > 2 else k
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return scale * q.astype(np.float64) @ k.astype(np.float64).swapaxes(-1, -2)


def plain_mix(scores, v, visible=True):
    v = np.repeat(v, scores.shape[-3] // v.shape[-3], axis=-3) if v.ndim > 2 else v
    return plain_softmax(np.where(visible, scores, -np.inf)) @ v.astype(np.float64)


def plain_attention(q, k, v, visible=True):
    return plain_mix(plain_scores(q, k), v, visible)


def run_python(*arguments, **options):
    """Run a new interpreter, and return what it prints."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
