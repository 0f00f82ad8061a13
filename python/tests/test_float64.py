"""Float64 input whose differences float32 would lose gives the right answer, or an error."""

import numpy as np
import pytest

import softlane
from support import assert_close, assert_same_bits, normal, qkv

PAIR = [0.26894142, 0.73105858]


@pytest.mark.parametrize("x", [[-1e8, -1e8 + 1], [2**40, 2**40 + 1], np.int32([2**30, 2**30 + 1])])
def test_softmax_takes_the_maximum_first(x, isa):
    assert_close(softlane.softmax(x, isa=isa), PAIR, atol=2e-7)
    assert_close(softlane.log_softmax(x, isa=isa), np.log(PAIR), atol=3e-7)
    as_mask = np.array(x, np.float64)
    assert_close(softlane.softmax(np.zeros(2, np.float32), as_mask, isa=isa), PAIR, atol=2e-7)


def test_softmax_takes_the_whole_range_and_gives_float32():
    assert_same_bits(softlane.softmax([1e300, 0]), np.float32([1, 0]))
    assert_close(softlane.softmax([0, 0], [-1e300, -1e200]), [0, 1], atol=0)
    assert softlane.softmax(np.float16([1, 2]), [0.1, 0.2]).dtype == np.float16


def test_a_float64_mask_that_only_hides_is_a_boolean_one(rng):
    x, visible = normal(rng, 5, 40), rng.random(40) < 0.7
    by_floats = softlane.softmax(x, np.where(visible, 0, -np.inf), scale=0.3)
    assert_same_bits(by_floats, softlane.softmax(x, visible, scale=0.3))


def test_attention_refuses_what_float32_would_level():
    q, v, far = [[1.0]], np.eye(2), [-1e8, -1e8 + 1]
    for name, k, mask in ("mask", [[0], [0]], far), ("k", np.c_[far], None):
        with pytest.raises(ValueError, match=f"^{name}: .*isa='reference'"):
            softlane.attention(q, k, v, mask)
        assert_close(softlane.attention(q, k, v, mask, isa="reference"), [PAIR], atol=1e-7)


def test_attention_takes_large_values_whose_order_decides():
    q, v = [[1.0]], np.eye(2)
    assert_close(softlane.attention(q, [[1e9 + 0.3], [2e9 + 0.1]], v), [[0, 1]])
    for mask, expected in ([-1e30, -1e30], [0.5, 0.5]), ([-1e9 + 0.3, 0.1], [0, 1]):
        assert_close(softlane.attention(q, [[0], [0]], v, mask), [expected])


def test_merge_keeps_float64_log_sums(isa):
    out, lse = softlane.merge(np.eye(2), [-1e8, -1e8 + 1], return_lse=True, isa=isa)
    assert_close(out, PAIR, atol=2e-7)
    assert_close(lse, -1e8 + np.log(1 + np.e), atol=1e-6)


@pytest.mark.parametrize("padding", [-1e9, -1e30, np.finfo(np.float32).min])
def test_merge_gives_one_calls_result_where_a_row_is_all_padding(rng, isa, padding):
    q, k, v = qkv(rng, m=40)
    mask = np.zeros((5, 40), np.float32)
    mask[1], mask[2, 3:] = padding, padding
    parts = [
        softlane.attention(q, k[:, :, keys], v[:, :, keys], mask[:, keys], return_lse=True, isa=isa)
        for keys in (slice(3), slice(3, 10), slice(10, 40))
    ]
    outputs, lses = zip(*parts, strict=True)
    assert_close(softlane.merge(outputs, lses, isa=isa), softlane.attention(q, k, v, mask, isa=isa))
    with pytest.raises(ValueError, match=r"^lses: .*float32 is too coarse"):
        softlane.merge(outputs, np.float32(lses), isa=isa)


def test_linear_attention_keeps_a_decay_near_one():
    tokens, decay = 200_000, 1 - 1e-5 - 2e-8
    k = np.zeros((tokens, 1), np.float32)
    out = softlane.linear_attention(k[:1], k, k + 1, causal=True, decay=decay, normalize=False)
    assert_close(out * (1 - decay), [[1 - decay**tokens]], atol=2e-5)


def test_linear_attention_refuses_features_that_underflow():
    with pytest.raises(ValueError, match=r"^k: its features underflow"):
        softlane.linear_attention([[1.0]], [[1e-50]], [[3.0]], feature_map="identity")
