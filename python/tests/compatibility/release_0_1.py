"""A user's program, written against softlane 0.1. Every later release must run it unchanged.

It uses every public name and keyword that needs only NumPy. Never edit it: add a file for a later
release instead.
"""

import numpy as np

import softlane


def check(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4)


assert softlane.isa() in softlane.available_isas()
assert softlane.default_threads() >= 1
assert softlane.cpu_name()
assert softlane.__version__
assert callable(softlane.plot_weights)
run = {"threads": 1, "isa": softlane.isa()}
x = np.array([[1, 0], [0, 1], [1, 1]], np.float32)
visible = np.tri(3, dtype=bool)
FULL = np.array([[0.8022, 0.5989], [0.5989, 0.8022], [0.7517, 0.7517]])
CAUSAL = np.array([[1, 0], [0.3302, 0.6698], [0.7517, 0.7517]])

# Softmax.
row = {"mask": [True, True, False], "axis": -1, "scale": 1.0, "mask_true_hides": False, **run}
y = softlane.softmax(x=[1, 2, 0.5], out=None, **row)
log_y = softlane.log_softmax(x=[1, 2, 0.5], out=None, **row)
check(y, [0.2689, 0.7311, 0])
check(log_y, [-1.3133, -0.3133, -np.inf])
check(softlane.softmax_backward(grad_out=[1, 0, 0], y=y, out=None, **row), [0.1966, -0.1966, 0])
check(softlane.log_softmax_backward([1, 0, 0], log_y, out=None, **row), [0.7311, -0.7311, 0])
check(softlane.softmax_jacobian(y=y, out=None, **run)[0], [0.1966, -0.1966, 0])

# Attention.
check(softlane.attention(q=x, k=x, v=x, out=np.empty_like(x), **run), FULL)
check(softlane.attention(x, x, x, visible), CAUSAL)
for same in (
    {"causal": True, "scale": 0.5**0.5, "key_lengths": 3, "query_offsets": 0},
    {"causal": "top_left", "softcap": 1e4, "alibi": 0.0, "sinks": -np.inf},
    {"window": (None, 0), "global_tokens": 1},
    {"block_mask": visible, "block_size": (1, 1)},
    {"mask": ~visible, "mask_true_hides": True},
    {"causal": True, "query_starts": [0, 3], "key_starts": [0, 3]},
):
    check(softlane.attention(x, x, x, **same), CAUSAL)
small = (2 * x).astype(np.int8)
check(softlane.attention(x, small, small, k_scale=0.5, v_scale=0.5), FULL)
pages = np.zeros((2, 1, 16, 2), np.float32)
pages[1, 0, :3] = x
check(softlane.attention(x, pages, pages, page_table=[[1]], key_lengths=[3]), FULL)

out, weights, lse = softlane.attention(x, x, x, return_weights=True, return_lse=True)
check(weights[0], [0.4011, 0.1978, 0.4011])
_, _, grad_v = softlane.attention_backward(x, x, x, x, out, lse, None, causal=False, **run)
check(grad_v, weights.T @ x)
first, rest = (softlane.attention(x, k, k, return_lse=True) for k in (x[:1], x[1:]))
check(softlane.merge(outputs=[first[0], rest[0]], lses=[first[1], rest[1]], out=None, **run), FULL)
check(softlane.merge([out], [lse], return_lse=True)[1], lse)

# The cache.
cache = softlane.KVCache(kv_heads=1, head_dim=2, dtype="float32", value_dim=2)
cache.reserve(length=3)
cache.append(k=x[None], v=x[None], **run)
fork = cache.fork()
cache.truncate(length=2)
check(cache.attend(q=x[None, :2], **run), CAUSAL[None, :2])
check(fork.attend(x[None], None, causal=False, scale=None), FULL[None])
assert (len(fork), fork.kv_heads, fork.head_dim, fork.value_dim) == (3, 1, 2, 2)
assert fork.dtype == "float32"

# Matrices and the layer.
check(softlane.matmul(a=x, b=x.T, bias=[1, 1, 1], out=None, **run), x @ x.T + 1)
check(softlane.matmul(x, softlane.PackedMatrix(b=x.T, **run)), x @ x.T)
eye, zero = np.eye(2), np.zeros(2)
layer = softlane.MultiHeadAttention(
    w_q=eye, w_k=eye, w_v=eye, w_o=eye, heads=1, b_q=zero, b_k=zero, b_v=zero, b_o=zero + 1, **run
)
check(layer(x=x, memory=x, mask=None, out=None, **run), FULL + 1)
check(layer(x, None, True, rope=False, cache=layer.new_cache(dtype="float16")), CAUSAL + 1)
assert (layer.parameter_count(), layer.multiplication_count(queries=3, keys=3)) == (24, 84)
assert (layer.heads, layer.kv_heads, layer.head_dim, layer.value_dim) == (1, 1, 2, 2)
gpt2 = {"h.c_attn.weight": np.tile(eye, 3), "h.c_proj.weight": eye}
check(softlane.MultiHeadAttention.from_gpt2(source=gpt2, heads=1, prefix="h")(x), FULL)
bert = {f"{name}.weight": eye for name in ("self.query", "self.key", "self.value", "output.dense")}
check(softlane.MultiHeadAttention.from_bert(source=bert, heads=1, prefix="")(x), FULL)
fused = {"in_proj_weight": np.tile(eye, 3).T, "out_proj.weight": eye}
check(softlane.MultiHeadAttention.from_torch(source=fused, heads=1)(x), FULL)

# Positions.
TURNED = [[0.5403, 0.8415]]
check(softlane.rope(x=x[:1], offset=1, rotary_dim=2, base=1e4, out=None, **run), TURNED)
check(softlane.rope(x[:1], positions=[0], cos=[[0.5403]], sin=[[0.8415]], interleaved=True), TURNED)
table = softlane.sinusoidal_positions(tokens=1, dim=2, offset=1, base=1e4, dtype="float32", **run)
check(table, [[0.8415, 0.5403]])

# Linear attention.
check(softlane.linear_attention(q=x, k=x, v=x, out=None, **run)[0], [0.7333, 0.6667])
state = softlane.LinearState(kv_heads=1, head_dim=2, value_dim=2, batch=1)
sums = softlane.linear_attention(
    x, x, x, causal=True, feature_map="identity", normalize=False, decay=0.5, state=state
)
check(sums, [[1, 0], [0, 1], [2.25, 2.5]])
assert len(state.fork()) == 3

print("compatible")
