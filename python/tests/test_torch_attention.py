"""softlane.torch.scaled_dot_product_attention against PyTorch's own."""

import warnings

import pytest

import softlane
from support import assert_close

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

ours = softlane.torch.scaled_dot_product_attention
theirs = torch.nn.functional.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("softlane._torch_ops._warned", set())


def tensors(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(attend, inputs, **options):
    out = attend(*inputs, **options)
    grad_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    gradients = torch.autograd.grad(out, inputs, grad_out.to(out.dtype))
    return [x.detach().double() for x in (out, *gradients)]


def assert_matches(attend, inputs, atol=2e-5, **options):
    wide = [x.detach().double().requires_grad_() for x in inputs]
    wide_options = {
        name: x.double() if torch.is_tensor(x) and x.is_floating_point() else x
        for name, x in options.items()
    }
    expected = with_gradients(theirs, wide, **wide_options)
    for actual, wanted in zip(with_gradients(attend, inputs, **options), expected, strict=True):
        assert_close(actual, wanted, atol)


@pytest.mark.parametrize(
    ("shapes", "gqa"),
    [
        (((5, 8), (9, 8), (9, 6)), False),
        (((3, 9, 8), (3, 5, 8), (3, 5, 8)), False),
        (((2, 4, 70, 16), (2, 4, 130, 16), (2, 4, 130, 16)), False),
        (((2, 3, 4, 5, 8), (2, 1, 4, 9, 8), (3, 4, 9, 6)), False),
        (((1, 1, 5, 8), (2, 4, 9, 8), (2, 4, 9, 8)), False),
        (((5, 8), (2, 1, 9, 8), (4, 9, 8)), False),
        (((2, 4, 5, 8), (9, 8), (9, 8)), False),
        (((2, 4, 5, 8), (2, 4, 9, 8), (2, 1, 9, 8)), False),
        (((2, 6, 5, 8), (2, 2, 9, 8), (2, 2, 9, 8)), True),
        (((2, 6, 5, 8), (1, 2, 9, 8), (2, 3, 9, 8)), True),
        (((0, 2, 5, 8), (0, 2, 9, 8), (0, 2, 9, 8)), False),
        (((1, 2, 5, 8), (1, 2, 0, 8), (1, 2, 0, 8)), False),
    ],
)
def test_results_and_gradients(shapes, gqa):
    n, m = shapes[0][-2], shapes[1][-2]
    visible = torch.rand(n, m) < 0.7
    visible[0] = False
    for options in (
        {},
        {"is_causal": True, "scale": 0.2},
        {"attn_mask": visible},
        {"attn_mask": torch.randn(1, m)},
    ):
        assert_matches(ours, tensors(*shapes), enable_gqa=gqa, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_small_floats(dtype):
    inputs = tensors(*[(2, 2, 33, 16)] * 3, dtype=dtype)
    assert ours(*inputs).dtype == dtype
    # Results reach about 4, and the gradients see the output's rounding too.
    assert_matches(ours, inputs, atol=4 * torch.finfo(dtype).eps, is_causal=True)


def test_autocast_gives_pytorch_s_type():
    inputs = tensors(*[(1, 2, 5, 8)] * 3)
    with torch.autocast("cpu"):
        out, expected = ours(*inputs), theirs(*inputs)
    assert out.dtype == expected.dtype == torch.bfloat16
    assert_close(out.detach().float(), expected.detach().float(), atol=0.02)


def test_the_result_is_laid_out_as_the_query():
    x = torch.randn(2, 5, 4, 8)
    assert ours(x, x, x).is_contiguous()
    assert ours(*[x.transpose(1, 2)] * 3).transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("token_major", [False, True])
def test_opcheck(token_major):
    q, k, v, sinks = tensors((2, 4, 5, 8), (2, 2, 9, 8), (2, 2, 9, 6), (4,))
    options = (torch.rand(5, 9) < 0.8, sinks, True, 0.3, 5.0)
    if not token_major:
        options = (None, None, False, None, None)
    forward = torch.ops.softlane.attention.default
    torch.library.opcheck(forward, (q, k, v, *options, token_major))
    with torch.no_grad():
        out, lse = forward(q, k, v, *options, token_major)
    arguments = [
        x.detach() if torch.is_tensor(x) else x for x in (out, q, k, v, out, lse, *options)
    ]
    torch.library.opcheck(torch.ops.softlane.attention_backward.default, tuple(arguments))


def test_tracers_and_the_profiler_see_the_operator_without_gradients_too():
    from torch.fx.experimental.proxy_tensor import make_fx

    def attend(x):
        return ours(x, x, x)

    first, second = torch.randn(2, 1, 2, 5, 8)
    assert torch.equal(make_fx(attend)(first)(second), attend(second))
    with torch.autograd.profiler.profile() as profile:
        attend(first)
    assert "softlane::attention" in {event.name for event in profile.function_events}


def test_the_sinks_get_their_gradient():
    q, k, v, sinks = tensors((2, 4, 5, 8), (2, 4, 9, 8), (2, 4, 9, 6), (4,))
    out, _ = torch.ops.softlane.attention(q, k, v, None, sinks, False, 1.0, None, False)
    scores = torch.cat([q @ k.mT, sinks[:, None, None].expand(2, 4, 5, 1)], -1)
    expected = scores.softmax(-1)[..., :-1] @ v
    assert_close(*(torch.autograd.grad(x.square().sum(), sinks)[0] for x in (out, expected)))


def test_torch_compile_keeps_one_graph_for_any_length():
    def block(q, k, v, **options):
        return ours(q.transpose(1, 2), k, v, **options)

    def attend(q, k, v, **options):
        return compiled(q.transpose(1, 2).contiguous(), k, v, **options)

    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    for n in 5, 70:
        inputs = tensors((2, 6, n, 8), (2, 3, n + 4, 8), (2, 3, n + 4, 8))
        with torch.compiler.set_stance("default" if n == 5 else "fail_on_recompile"):
            assert_matches(attend, inputs, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize(
    ("reason", "dtype", "dim", "options"),
    [
        ("dropout", torch.float32, 8, {"dropout_p": 0.5}),
        ("float64", torch.float64, 8, {}),
        ("head sizes", torch.float32, 1025, {}),
        ("gradient of a mask", torch.float32, 8, {"attn_mask": torch.ones(5, 5).requires_grad_()}),
    ],
)
def test_pytorch_does_the_rest_with_one_warning(reason, dtype, dim, options):
    inputs = tensors(*[(1, 2, 5, dim)] * 3, dtype=dtype)
    results = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for attend in ours, ours, theirs:
            torch.manual_seed(0)
            results.append(attend(*inputs, **options))
    assert torch.equal(results[0], results[2])
    assert [(reason in str(w.message), w.filename) for w in caught] == [(True, __file__)]


def test_pytorch_s_special_masks_and_transforms_keep_their_meaning():
    from torch.nn.attention.bias import causal_lower_right

    q, k = torch.randn(1, 2, 3, 8), torch.randn(1, 2, 7, 8)
    with pytest.warns(UserWarning, match="bias"):
        out = ours(q, k, k, causal_lower_right(3, 7))
    assert_close(out, softlane.attention(q, k, k, causal=True))
    with pytest.warns(UserWarning, match="torch.func"):
        gradient = torch.func.grad(lambda q: ours(q, k, k).sum())(q)
    assert_close(gradient, torch.func.grad(lambda q: theirs(q, k, k).sum())(q))


def test_a_second_derivative_is_an_error():
    (x,) = tensors((1, 2, 5, 8))
    (gradient,) = torch.autograd.grad(ours(x, x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()


def test_errors_name_the_argument():
    x = torch.randn(2, 4, 5, 8)
    for error, name, arguments in (
        (TypeError, "query", (x.numpy(), x, x)),
        (TypeError, "query", (x.long(), x, x)),
        (TypeError, "value", (x, x, x.half())),
        (TypeError, "attn_mask", (x, x, x, torch.ones(5, 5, dtype=torch.int64))),
        (ValueError, "attn_mask", (x, x, x, torch.ones(5, 6))),
        (ValueError, "key", (x, x[:, :2], x[:, :2])),
        (ValueError, "key", (x, x[..., :4], x)),
        (ValueError, "value", (x, x, x[:, :, :4])),
        (ValueError, "query, key, value", (x, torch.randn(3, 4, 5, 8), x)),
    ):
        with pytest.raises(error, match=rf"^{name}: "):
            ours(*arguments)
