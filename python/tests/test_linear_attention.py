import numpy as np
import pytest

import softlane
from support import assert_close, assert_same_bits, qkv


def plain_linear_attention(q, k, v, factors=1.0, normalize=True):
    weights = factors * (q.astype(np.float64) @ k.repeat(2, -3).swapaxes(-1, -2))
    return weights @ v.repeat(2, -3) / (weights.sum(-1, keepdims=True) if normalize else 1)


def elu_plus_one(x):
    return np.where(x > 0, x + 1, np.exp(x))


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_options(rng, isa, batch):
    q, k, v = qkv(rng, batch=batch, n=9)
    features = elu_plus_one(q), elu_plus_one(k), v
    assert_close(softlane.linear_attention(q, k, v, isa=isa), plain_linear_attention(*features))
    back = np.subtract.outer(range(9), range(9))
    factors = np.array([0.5, 0.5, 0.9, 0.9])[:, None, None] ** back * (back >= 0)
    out = softlane.linear_attention(q, k, v, causal=True, decay=[0.5, 0.9], isa=isa)
    assert_close(out, plain_linear_attention(*features, factors))
    out = softlane.linear_attention(q, k, v, feature_map="identity", normalize=False, isa=isa)
    assert_close(out, plain_linear_attention(q, k, v, normalize=False))


def test_the_state_stands_for_earlier_tokens(rng):
    inputs = qkv(rng, n=9)
    state = softlane.LinearState(2, 8, value_dim=6, batch=2)
    softlane.linear_attention(*(x[:, :, :7] for x in inputs), causal=True, state=state)
    fork = state.fork()
    for each in state, fork:
        assert len(each) == 7
        out = softlane.linear_attention(*(x[:, :, 7:] for x in inputs), causal=True, state=each)
        assert_same_bits(out, softlane.linear_attention(*inputs, causal=True)[:, :, 7:])


def test_errors(rng):
    q, k, v = qkv(rng, batch=(2, 3), n=9)
    state = softlane.LinearState(2, 8, value_dim=6, batch=3)
    with pytest.raises(ValueError, match=r"^state: needs arrays with one batch axis"):
        softlane.linear_attention(q, k[0], v[0], causal=True, state=state)
    assert len(state) == 0
    with pytest.raises(TypeError, match=r"^state: "):
        softlane.linear_attention(q, k, v, causal=True, state=softlane.KVCache(2, 8))
    with pytest.raises(ValueError, match=r"^feature_map: "):
        softlane.linear_attention(q, k, v, feature_map="relu")
    with pytest.raises(ValueError, match=r"^decay: "):
        softlane.linear_attention(q, k, v, causal=True, decay=1.5)
