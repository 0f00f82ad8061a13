"""Each keyword reaches the kernel with its documented meaning."""

import numpy as np
import pytest

import softlane
from support import (
    assert_close,
    assert_same_bits,
    normal,
    plain_attention,
    plain_mix,
    plain_scores,
    plain_softmax,
    qkv,
)

N, M = 5, 9
QUERY, KEY = np.ogrid[:N, :M]
POSITION = QUERY + M - N
PER_SEQUENCE = np.array([3, 7]).reshape(2, 1, 1, 1)
BLOCKS = np.array([[1, 0, 1], [0, 1, 0], [1, 1, 0]], bool)
BLOCK_VISIBLE = BLOCKS[QUERY // 2, KEY // 3]


def test_three_tokens(isa):
    x = [[1, 0], [0, 1], [1, 1]]
    out = softlane.attention(x, x, x, causal=True, isa=isa)
    assert_close(out, [[1, 0], [0.3302, 0.6698], [0.7517, 0.7517]], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "visible"),
    [
        ({}, True),
        ({"causal": True}, KEY <= POSITION),
        ({"causal": np.True_}, KEY <= POSITION),
        ({"causal": "top_left"}, KEY <= QUERY),
        ({"causal": True, "query_offsets": [3, 7]}, KEY <= QUERY + PER_SEQUENCE),
        ({"key_lengths": [3, 7]}, KEY < PER_SEQUENCE),
        ({"key_lengths": 0}, False),
        ({"window": (2, 0)}, (KEY >= POSITION - 2) & (KEY <= POSITION)),
        ({"window": (0, None)}, KEY >= POSITION),
        ({"window": [None, 1]}, KEY <= POSITION + 1),
        ({"window": (0, 0), "global_tokens": 2}, (KEY == POSITION) | (KEY < 2)),
        ({"mask": KEY % 2 == 0}, KEY % 2 == 0),
        ({"mask": KEY % 2 == 0, "mask_true_hides": True}, KEY % 2 == 1),
        ({"mask": np.where(KEY % 2 == 0, 0, -np.inf)}, KEY % 2 == 0),
        ({"block_mask": BLOCKS, "block_size": (2, 3)}, BLOCK_VISIBLE),
        ({"block_mask": BLOCKS[:2], "block_size": 3}, BLOCKS[QUERY // 3, KEY // 3]),
    ],
)
def test_which_keys_are_visible(rng, isa, options, visible):
    q, k, v = qkv(rng)
    assert_close(softlane.attention(q, k, v, isa=isa, **options), plain_attention(q, k, v, visible))


@pytest.mark.parametrize("scale", [0, -0.5, 2])
def test_scale(rng, scale):
    q, k, v = qkv(rng)
    assert_close(softlane.attention(q, k, v, scale=scale), plain_mix(plain_scores(q, k, scale), v))


def test_score_options_weights_and_lse(rng, isa):
    q, k, v = qkv(rng)
    slopes, sinks, bias = rng.random(4), normal(rng, 4), normal(rng, 4, N, M)
    scores = (
        2 * np.tanh(plain_scores(q, k) / 2) - slopes[:, None, None] * abs(POSITION - KEY) + bias
    )
    scores = np.concatenate([scores, np.broadcast_to(sinks[:, None, None], (2, 4, N, 1))], -1)
    options = {"softcap": 2, "alibi": slopes, "sinks": sinks, "isa": isa}
    out, weights, lse = softlane.attention(
        q, k, v, bias, return_weights=True, return_lse=True, **options
    )
    assert_close(weights, plain_softmax(scores)[..., :M])
    assert_close(lse, np.log(np.exp(scores).sum(-1)))
    assert_close(out, weights @ v.repeat(2, axis=1))
    assert_same_bits(softlane.attention(q, k, v, bias, return_lse=True, **options)[1], lse)
    assert_same_bits(softlane.attention(q, k, v, bias, return_weights=True, **options)[1], weights)


def test_int8_keys_and_values(rng):
    q, k, v = qkv(rng)
    k, v = (np.round(30 * x).astype(np.int8) for x in (k, v))
    k_scale, v_scale = rng.uniform(0.01, 0.05, (2, 2, 2, M))
    out = softlane.attention(q, k, v, k_scale=k_scale, v_scale=v_scale)
    assert_close(out, plain_attention(q, k * k_scale[..., None], v * v_scale[..., None]))


def test_pages_give_the_contiguous_bits(rng):
    q, k, v = qkv(rng, m=48)
    table = rng.permutation(6).reshape(2, 3)

    def paged(x):
        pages = np.empty((6, 2, 16, x.shape[-1]), np.float32)
        pages[table] = x.reshape(2, 2, 3, 16, -1).swapaxes(1, 2)
        return pages

    options = {"key_lengths": [48, 20], "causal": True, "return_weights": True}
    results = softlane.attention(q, paged(k), paged(v), page_table=table, **options)
    for actual, expected in zip(results, softlane.attention(q, k, v, **options), strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("index_type", [np.int32, np.int64, np.uint8])
def test_packed_sequences_give_the_bits_of_each_alone(rng, index_type):
    q, k, v = qkv(rng, batch=(), n=6, m=20)
    q_starts, k_starts = np.array([[0, 1, 1, 6], [0, 11, 13, 20]], index_type)
    out, weights = softlane.attention(
        q, k, v, causal=True, query_starts=q_starts, key_starts=k_starts, return_weights=True
    )
    assert weights.shape == (4, 6, 11)
    for b in range(3):
        queries, keys = slice(*q_starts[b : b + 2]), slice(*k_starts[b : b + 2])
        alone = softlane.attention(q[:, queries], k[:, keys], v[:, keys], causal=True)
        assert_same_bits(out[:, queries], alone)


def test_any_batch_axes_give_the_bits_of_each_sequence_alone(seeded):
    batch = tuple(seeded.integers(1, 4, seeded.integers(2, 5)))

    def some_axes():
        return tuple(np.where(seeded.random(len(batch)) < 0.7, batch, 1))[seeded.integers(2) :]

    q = normal(seeded, *batch, 4, N, 8)
    if seeded.random() < 0.5:
        q = np.asfortranarray(q)
    k, v = normal(seeded, 2, *some_axes(), 2, M, 8)
    mask = seeded.random((*some_axes(), 1, N, M)) < 0.8
    lengths = seeded.integers(0, M + 1, some_axes())
    given = np.empty(q.shape, np.float32)[::-1, ..., ::-1] if seeded.random() < 0.5 else None
    out, lse = softlane.attention(q, k, v, mask, key_lengths=lengths, return_lse=True, out=given)

    for index in np.ndindex(batch):
        inputs = (np.broadcast_to(x, batch + x.shape[-3:])[index] for x in (q, k, v, mask))
        length = np.broadcast_to(lengths, batch)[index]
        alone = softlane.attention(*inputs, key_lengths=length, return_lse=True)
        assert_same_bits(out[index], alone[0])
        assert_same_bits(lse[index], alone[1])


def test_an_error_in_a_late_sequence_writes_nothing(rng):
    q, k, v = qkv(rng, batch=(2, 3))
    out = np.full((2, 3, 4, N, 6), 7, np.float32)
    with pytest.raises(ValueError, match=r"^key_lengths: "):
        softlane.attention(q, k, v, key_lengths=[[M], [M + 1]], out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("batch", [(0,), (0, 2), (2, 0, 3)])
def test_empty_batches(rng, batch):
    assert softlane.attention(*qkv(rng, batch=batch)).shape == (*batch, 4, N, 6)


def test_no_keys_give_zeros(rng):
    assert_close(softlane.attention(*qkv(rng, m=0)), np.zeros((2, 4, N, 6)), atol=0)


def test_merge_joins_any_split(seeded):
    q, k, v = qkv(seeded, m=40)
    edges = [0, *np.sort(seeded.integers(0, 41, seeded.integers(0, 5))), 40]
    ranges = map(slice, edges, edges[1:])
    parts = [softlane.attention(q, k[:, :, r], v[:, :, r], return_lse=True) for r in ranges]
    outputs, lses = zip(*parts, strict=True)
    out, lse = softlane.merge(outputs, lses, return_lse=True)
    assert_close(out, plain_attention(q, k, v))
    assert_close(lse, np.log(np.exp(plain_scores(q, k)).sum(-1)))
    assert_same_bits(softlane.merge(np.stack(outputs), np.stack(lses)), out)


@pytest.mark.parametrize("batch", [(), (2,), (2, 3)])
def test_backward_follows_finite_differences(rng, batch):
    inputs = qkv(rng, batch=batch)
    options = {"causal": True, "softcap": 3.0, "mask": rng.random((*batch[-1:], 1, N, M)) < 0.8}
    out, lse = softlane.attention(*inputs, return_lse=True, **options)
    grad_out = normal(rng, *out.shape)
    gradients = softlane.attention_backward(grad_out, *inputs, out, lse, **options)

    for which, gradient in enumerate(gradients):
        step = 1e-6 * rng.standard_normal(gradient.shape)
        losses = []
        for sign in 1, -1:
            moved = [x.astype(np.float64) for x in inputs]
            moved[which] += sign * step
            losses.append((softlane.attention(*moved, isa="reference", **options) * grad_out).sum())
        assert (gradient * step).sum() == pytest.approx((losses[0] - losses[1]) / 2, abs=1e-10)


def test_backward_refuses_keys_shared_across_batch_axes(rng):
    q, k, v = qkv(rng, batch=(2, 3))
    out, lse = softlane.attention(q, k[:1], v[:1], return_lse=True)
    with pytest.raises(ValueError, match=r"^k: needs q's batch axes"):
        softlane.attention_backward(out, q, k[:1], v[:1], out, lse)


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (TypeError, "q", None),
        (ValueError, "q", np.ones(8)),
        (ValueError, "k", np.ones((2, 2, M, 7))),
        (ValueError, "v", np.ones((2, 2, M + 1, 6))),
        (ValueError, "mask", np.ones((N, M + 1), bool)),
        (ValueError, "causal", "bottom"),
        (ValueError, "causal", 2),
        (TypeError, "causal", None),
        (TypeError, "causal", np.ones((N, M), bool)),
        (ValueError, "scale", float("nan")),
        (ValueError, "scale", 1e39),
        (TypeError, "scale", "1"),
        (ValueError, "key_lengths", [1, M + 1]),
        (ValueError, "key_lengths", [1, 2, 3]),
        (TypeError, "key_lengths", [1.5, 2]),
        (ValueError, "query_offsets", np.array([0, 2**64 - 1], np.uint64)),
        (TypeError, "window", 4),
        (TypeError, "window", (1.0, 0)),
        (ValueError, "window", (-1, 0)),
        (ValueError, "window", (2**70, 0)),
        (ValueError, "softcap", 0),
        (ValueError, "softcap", 1e-60),
        (ValueError, "alibi", [1, 2, 3]),
        (ValueError, "sinks", [np.nan] * 4),
        (TypeError, "block_mask", [[1]]),
        (ValueError, "block_size", 16),
        (ValueError, "global_tokens", 1),
        (ValueError, "mask_true_hides", True),
        (ValueError, "k_scale", 1.0),
        (TypeError, "return_lse", "yes"),
        (ValueError, "threads", 0),
        (ValueError, "threads", 10**6),
        (TypeError, "threads", 1.0),
        (ValueError, "isa", "mmx"),
        (ValueError, "isa", "reference\0"),
        (TypeError, "isa", 4),
        (ValueError, "out", np.ones((2, 4, N, 7), np.float32)),
        (ValueError, "out", np.broadcast_to(np.float32(0), (2, 4, N, 6))),
        (TypeError, "out", np.ones((2, 4, N, 6))),
        (TypeError, "out", []),
    ],
)
def test_errors_name_the_argument(rng, error, name, value):
    arguments = dict(zip("qkv", qkv(rng), strict=True))
    with pytest.raises(error, match=rf"^{name}: "):
        softlane.attention(**{**arguments, name: value})


def test_merge_errors(rng):
    out, lse = softlane.attention(*qkv(rng), return_lse=True)
    with pytest.raises(ValueError, match=r"^outputs: is empty"):
        softlane.merge([], [])
    with pytest.raises(ValueError, match=r"^lses: has 1 parts"):
        softlane.merge([out, out], [lse])
    with pytest.raises(TypeError, match=r"^lses: must be a list"):
        softlane.merge([out], None)


def test_a_ragged_batch_has_weights_as_wide_as_its_mask_or_its_longest_sequence():
    q, pages = np.ones((1, 2, 4), np.float32), np.ones((8, 1, 16, 4), np.float32)
    layout = {
        "query_starts": [0, 1, 2],
        "key_lengths": [20, 40],
        "page_table": np.zeros((2, 512), np.int32),
    }
    for mask, width in ((None, 40), (np.ones(40, bool), 40), (np.ones(50, bool), 50)):
        _, weights = softlane.attention(q, pages, pages, mask=mask, return_weights=True, **layout)
        assert weights.shape == (1, 2, width)
        assert np.count_nonzero(weights, axis=-1).tolist() == [[20, 40]]


@pytest.mark.parametrize("return_weights", [False, True])
def test_a_block_mask_over_packed_keys_covers_the_longest_sequence(return_weights):
    q, k = np.ones((2, 1, 1, 4), np.float32), np.ones((1, 5, 4), np.float32)
    options = {"key_starts": [0, 2, 5], "block_size": 1, "return_weights": return_weights}
    for width in (3, 5):
        softlane.attention(q, k, k, block_mask=np.ones(width, bool), **options)
    with pytest.raises(ValueError, match=r"^block_mask"):
        softlane.attention(q, k, k, block_mask=np.ones(2, bool), **options)
