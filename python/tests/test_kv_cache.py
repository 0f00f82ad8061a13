import copy

import ml_dtypes
import numpy as np
import pytest

import softlane
from support import assert_close, assert_same_bits, normal, qkv


@pytest.mark.parametrize("dtype", ["float32", np.float16, "bfloat16", ml_dtypes.bfloat16])
def test_decoding_gives_the_bits_of_one_prefill(rng, dtype):
    q, k, v = qkv(rng, batch=(), n=70, m=70)
    cache = softlane.KVCache(2, 8, dtype, value_dim=6)
    outputs = []
    for chunk in slice(0, 60), slice(60, 61), slice(61, 70):
        cache.append(k[:, chunk], v[:, chunk])
        outputs.append(cache.attend(q[:, chunk], window=(30, 0)))
    expected = softlane.attention(q, k.astype(dtype), v.astype(dtype), causal=True, window=(30, 0))
    assert_same_bits(np.concatenate(outputs, 1), expected)
    assert (len(cache), cache.dtype) == (70, np.dtype(dtype).name)


@pytest.mark.parametrize("dtype", ["q8_0", "q4_0", "iq4_nl", "float8_e4m3fn"])
def test_a_stored_type_gives_the_bits_of_quantized_arrays(rng, dtype):
    q, k, v = normal(rng, 3, 2, 70, 64)
    stored = softlane.quantize(k, dtype), softlane.quantize(v, dtype)
    for tokens in (k, v), stored:
        cache = softlane.KVCache(2, 64, dtype)
        cache.append(*tokens)
        assert_same_bits(cache.attend(q), softlane.attention(q, *stored, causal=True))
    assert cache.dtype == dtype


def test_float16_refuses_what_it_would_store_as_infinity(rng):
    k = normal(rng, 2, 3, 8)
    cache = softlane.KVCache(2, 8, "float16")
    k[1, 2, 5] = 65519
    cache.append(k, k)
    before = cache.attend(k)
    assert np.isfinite(before).all()
    k[1, 2, 5] = 65520
    with pytest.raises(ValueError, match=r"^k: its element \[1, 2, 5\] is 65520, but float16 "):
        cache.append(k, k)
    k[1, 2, 5] = 65519
    assert_same_bits(cache.attend(k), before)


def test_a_layer_decodes_through_an_int8_cache(rng):
    layer = softlane.MultiHeadAttention(*normal(rng, 4, 48, 48) / 7, heads=2)
    x = normal(rng, 9, 48)
    cache = softlane.KVCache(2, 24, "int8")
    steps = np.concatenate([layer(token[None], causal=True, cache=cache) for token in x])
    assert_close(steps, layer(x, causal=True), atol=0.05)
    assert_same_bits(steps, layer(x, causal=True, cache=softlane.KVCache(2, 24, "int8")))


def test_int8_takes_batches_and_packed_queries(rng):
    q, k = normal(rng, 3, 4, 2, 16), normal(rng, 2, 9, 16) + 20
    cache = softlane.KVCache(2, 16, "int8")
    cache.append(k, k)
    each = [cache.attend(one, return_lse=True) for one in q]
    batch = cache.attend(q, return_lse=True)
    packed = cache.attend(np.concatenate(q, 1), query_starts=[0, 2, 4, 6], return_lse=True)
    for part in 0, 1:
        assert_same_bits(batch[part], np.stack([one[part] for one in each]))
        assert_same_bits(packed[part], np.concatenate([one[part] for one in each], 1))


def test_int8_stays_near(rng):
    q, k, v = qkv(rng, batch=(), value_dim=8)
    cache = softlane.KVCache(2, 8, "int8")
    cache.append(k, v)
    out, weights = cache.attend(q, causal=False, return_weights=True)
    assert_close(out, softlane.attention(q, k, v), atol=0.03)
    assert_close(weights, softlane.attention(q, k, v, return_weights=True)[1], atol=0.01)


def test_any_history_matches_a_list_of_tokens(seeded):
    caches = [(softlane.KVCache(1, 4), np.zeros((1, 0, 4), np.float32))]
    for _ in range(20):
        index = seeded.integers(len(caches))
        cache, tokens = caches[index]
        action = seeded.choice(["append", "append", "truncate", "fork", "reserve"])
        if action == "append":
            new = normal(seeded, 1, seeded.integers(0, 100), 4)
            cache.append(new, -new)
            caches[index] = cache, np.concatenate([tokens, new], 1)
        elif action == "truncate":
            length = seeded.integers(len(cache) + 1)
            cache.truncate(length)
            caches[index] = cache, tokens[:, :length]
        elif action == "fork":
            fork = seeded.choice([softlane.KVCache.fork, copy.copy, copy.deepcopy])
            caches.append((fork(cache), tokens))
        else:
            cache.reserve(seeded.integers(500))
    q = normal(seeded, 2, 1, 4)
    for cache, tokens in caches:
        assert len(cache) == tokens.shape[1]
        assert_same_bits(cache.attend(q), softlane.attention(q, tokens, -tokens))


def test_errors_leave_the_cache_as_it_was(rng):
    cache = softlane.KVCache(2, 8)
    k = normal(rng, 2, 3, 8)
    cache.append(k, k)
    before = cache.attend(k)
    with pytest.raises(ValueError, match=r"^v: "):
        cache.append(k, k[:, :2])
    with pytest.raises(ValueError, match=r"^length: "):
        cache.truncate(4)
    with pytest.raises(ValueError, match=r"^length: "):
        cache.reserve(2**40)
    with pytest.raises(ValueError, match=r"^q: "):
        cache.attend(k[..., :4])
    with pytest.raises(ValueError, match=r"^q: "):
        cache.attend(normal(rng, 3, 1, 8))
    with pytest.raises(TypeError, match=r"^windw: is not an option"):
        cache.attend(k, windw=(1, 1))
    with pytest.raises(TypeError, match=r"^windw: is not an option"):
        cache.attend(k, windw=None)
    with pytest.raises(TypeError, match=r"^causal: "):
        cache.attend(k, causal=None)
    assert_same_bits(cache.attend(k), before)


def test_bad_settings():
    with pytest.raises(ValueError, match=r"^head_dim: "):
        softlane.KVCache(1, 10**6)
    with pytest.raises(ValueError, match=r"^value_dim: "):
        softlane.KVCache(1, 8, value_dim=0)
    for dtype in "int32", "float64", "wood", None:
        with pytest.raises(TypeError, match=r"^dtype: "):
            softlane.KVCache(1, 8, dtype)
