"""softlane's own functions on PyTorch's tensors, and against PyTorch's results."""

import json
import os

import numpy as np
import pytest

import softlane
from support import ROOT, assert_close, normal, run_python

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

WORKLOADS = json.loads((ROOT / "bench/workloads.json").read_text())


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensors_give_tensors_with_numpy_s_bits(dtype):
    q, k, v = torch.randn(2, 7, 3, 4, 8).to(dtype).permute(2, 0, 3, 1, 4)
    mask = torch.rand(7) < 0.7
    out, lse = softlane.attention(q, k, v, mask, key_lengths=torch.tensor([7, 4]), return_lse=True)
    arrays = (x.float().numpy() for x in (q, k, v))
    expected = softlane.attention(*arrays, mask.numpy(), key_lengths=[7, 4])
    assert (out.dtype, lse.dtype) == (dtype, torch.float32)
    assert torch.equal(out, torch.from_numpy(expected).to(dtype))


def test_a_tensor_is_not_copied():
    x = torch.randn(3, 5, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match=r"^out: overlaps q"):
        softlane.attention(x, x, x, out=x)


def test_unusual_tensors_work():
    x = torch.randn(3, 5)
    expected = softlane.softmax(x)
    negated_view = torch.complex(x, -x).conj().imag
    unaligned = torch.frombuffer(bytearray(b"\0" + x.numpy().tobytes()), dtype=x.dtype, offset=1)
    with torch.no_grad():
        for same in x.double(), negated_view, unaligned.view(3, 5), torch.nn.Parameter(x.double()):
            assert torch.equal(softlane.softmax(same), expected)
    assert softlane.softmax(torch.empty(0, 4)).shape == (0, 4)


def test_tensors_that_cannot_work_say_what_to_do():
    x = torch.ones(2, 2)
    for bad, advice in (
        (x.clone().requires_grad_(), r"x\.detach\(\)"),
        (x.to("meta"), r"x\.cpu\(\)"),
        (x.to_sparse(), "dense"),
        (x.to(torch.float8_e4m3fn), "convert"),
    ):
        with pytest.raises(TypeError, match=rf"^x: .*{advice}"):
            softlane.softmax(bad)
    with pytest.raises(TypeError, match=r"^mask: holds integers"):
        softlane.softmax(x, x.long())


def test_a_subclass_is_read_only_if_it_leaves_operations_alone():
    from torch.nn.attention.bias import causal_upper_left
    from torch.testing._internal.two_tensor import TwoTensor

    class Labelled(torch.Tensor):
        pass

    x = torch.randn(3, 5)
    assert torch.equal(softlane.softmax(x.as_subclass(Labelled)), softlane.softmax(x))
    for bad in TwoTensor(x, x), TwoTensor(x, x)[1:], causal_upper_left(3, 5):
        for name in "x", "mask", "out":
            with pytest.raises(TypeError, match=rf"^{name}: is a {type(bad).__name__}"):
                softlane.softmax(**{"x": x, name: bad})


def test_a_slice_of_a_distributed_tensor_is_refused():
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        x = DTensor.from_local(torch.randn(3, 5), init_device_mesh("cpu", (1,)), [Replicate()])
        with pytest.raises(TypeError, match=r"^x: is a DTensor"):
            softlane.softmax(x[1:])
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("bytes_left", [0, 20, 56])
def test_a_tensor_that_has_lost_its_memory_is_refused(bytes_left):
    x = torch.randn(3, 5)
    views = x, x[1:], x.T
    x.untyped_storage().resize_(bytes_left)
    for view in views:
        for name in "x", "out":
            with pytest.raises(TypeError, match=rf"^{name}: has no memory"):
                softlane.softmax(**{"x": torch.ones(view.shape), name: view})


def test_autograd_s_zeros_are_read_as_zeros():
    assert_close(softlane.softmax(torch._efficientzerotensor(2, 4)), np.full((2, 4), 0.25))


def test_a_tangent_is_never_lost():
    forward_ad = torch.autograd.forward_ad
    x = torch.randn(3, 5)
    with forward_ad.dual_level():
        assert_close(softlane.softmax(x), x.softmax(-1))
        with pytest.raises(TypeError, match=r"^x: has a forward-mode tangent"):
            softlane.softmax(forward_ad.make_dual(x, x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracers_and_transforms_that_would_miss_the_call_are_refused():
    from torch.fx.experimental.proxy_tensor import make_fx

    def call(x):
        return softlane.softmax(x)

    x = torch.randn(3, 5)
    for trace in (
        make_fx(call),
        make_fx(call, pre_dispatch=True),
        make_fx(call, tracing_mode="fake"),
        lambda x: torch.jit._trace.trace(call, x),
        lambda x: torch.func.jvp(call, (x,), (x,)),
        torch.func.vmap(call),
        torch.func.functionalize(lambda x: call(x[1:])),
    ):
        with pytest.raises(TypeError, match=r"^x: .*(tracer|torch.func)"):
            trace(x)


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_torch_compile_runs_the_call_between_its_graphs():
    compiled = torch.compile(lambda x: softlane.softmax(x * 2) + 1, backend="aot_eager")
    for x in torch.randn(2, 3, 5):
        assert_close(compiled(x), (x * 2).softmax(-1) + 1)


def test_autograd_notices_a_write_to_a_saved_tensor():
    saved = torch.randn(4)
    loss = (torch.randn(4, requires_grad=True) * saved).sum()
    softlane.softmax(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_calls_run_on_pytorch_s_threads_and_start_none():
    program = """
import os, torch, softlane

def cpu_ticks():
    ticks = {}
    for thread in os.listdir("/proc/self/task"):
        with open(f"/proc/self/task/{thread}/schedstat") as file:
            ticks[thread] = int(file.read().split()[0])
    return ticks

x = torch.randn(1, 8, 1024, 64)
for threads in 1, 3:
    torch.set_num_threads(threads)
    x.exp()
    softlane.torch.scaled_dot_product_attention(x, x, x)
    before = cpu_ticks()
    # On a busy machine, a thread may come too late for its share of several calls.
    for calls in range(1, 500):
        softlane.torch.scaled_dot_product_attention(x, x, x)
        spent = [ticks - before[thread] for thread, ticks in cpu_ticks().items()]
        working = sum(ticks > sum(spent) / 50 for ticks in spent)
        if calls >= 5 and working == threads:
            break
    print(working)
softlane.attention(*[x.numpy()] * 3, threads=2)
print("own pool was unused:", len(cpu_ticks()) > len(before))
"""
    printed = run_python("-c", program, env=os.environ | {"OMP_WAIT_POLICY": "passive"})
    assert printed == "1\n3\nown pool was unused: True\n"


def test_a_forked_child_does_not_wait_for_its_parent_s_openmp_threads():
    program = """
import os, signal, torch, softlane

torch.set_num_threads(2)
x = torch.randn(1, 4, 256, 64)
expected = softlane.attention(x, x, x).numpy()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int((softlane.attention(x, x, x).numpy() != expected).any()))
print(os.wait()[1])
"""
    assert run_python("-c", program) == "0\n"


@pytest.mark.parametrize("log", [False, True])
def test_softmax_gradients_match_autograd(log):
    x = torch.randn(3, 37, 5, dtype=torch.float64, requires_grad=True)
    mask = torch.rand(37, 5) < 0.7
    grad = torch.randn(x.shape) * mask
    y = (torch.log_softmax if log else torch.softmax)((0.7 * x).masked_fill(~mask, -np.inf), 1)
    (expected,) = torch.autograd.grad(y, x, grad.double())
    backward = softlane.log_softmax_backward if log else softlane.softmax_backward
    assert_close(backward(grad, y.detach(), mask, axis=1, scale=0.7), expected)


def test_the_jacobian_matches_autograd():
    x = torch.randn(9)
    expected = torch.autograd.functional.jacobian(lambda x: x.softmax(0), x)
    assert_close(softlane.softmax_jacobian(softlane.softmax(x)), expected, atol=1e-6)


def test_attention_gradients_match_autograd_with_any_options(seeded):
    n, m = sorted(seeded.integers(1, 150, 2))
    group, dim, value_dim = seeded.integers(1, 4), *seeded.integers(1, 40, 2)
    shapes = (2, 2 * group, n, dim), (2, 2, m, dim), (2, 2, m, value_dim)
    q, k, v = (torch.randn(shape).double().requires_grad_() for shape in shapes)
    choices = {
        "softcap": 2.5,
        "alibi": torch.rand(2 * group) / 8,
        "sinks": torch.randn(2 * group),
        "mask": torch.randn(n, m),
        "causal": True,
        "window": (20, 3),
    }
    options = {name: value for name, value in choices.items() if seeded.random() < 0.5}

    back = torch.arange(m - n, m)[:, None] - torch.arange(m)
    scores = q @ k.repeat_interleave(group, 1).mT / dim**0.5
    if "softcap" in options:
        scores = 2.5 * torch.tanh(scores / 2.5)
    if "alibi" in options:
        scores = scores - options["alibi"][:, None, None] * back.abs()
    scores = scores + options.get("mask", 0)
    if "causal" in options:
        scores = scores.masked_fill(back < 0, -np.inf)
    if "window" in options:
        scores = scores.masked_fill((back > 20) | (back < -3), -np.inf)
    sinks = options.get("sinks", torch.tensor([-np.inf]))[:, None, None].expand(2, 2 * group, n, 1)
    exact = torch.cat([scores, sinks], -1).softmax(-1)[..., :m] @ v.repeat_interleave(group, 1)
    grad_out = torch.randn(exact.shape)
    expected = torch.autograd.grad(exact, (q, k, v), grad_out.double())

    with torch.no_grad():
        out, lse = softlane.attention(q, k, v, return_lse=True, **options)
        gradients = softlane.attention_backward(grad_out, q, k, v, out, lse, **options)
    for actual, wanted in zip(gradients, expected, strict=True):
        assert_close(actual, wanted, atol=1e-5 * max(1, wanted.abs().max()))


def rms(error):
    return error.square().mean().sqrt()


@pytest.mark.parametrize(
    "shape",
    WORKLOADS["encoder"] + WORKLOADS["causal"] + WORKLOADS["decode"],
    ids=lambda shape: shape["name"],
)
def test_attention_s_rms_error_is_at_most_twice_pytorch_s(rng, shape):
    q = torch.from_numpy(normal(rng, shape["batch"], shape["q_heads"], shape["n"], shape["d"]))
    k, v = torch.from_numpy(
        normal(rng, 2, shape["batch"], shape["kv_heads"], shape["m"], shape["d"])
    )
    causal = shape.get("causal", False)
    attend = torch.nn.functional.scaled_dot_product_attention
    exact = attend(q.double(), k.double(), v.double(), is_causal=causal, enable_gqa=True)
    theirs = attend(q, k, v, is_causal=causal, enable_gqa=True)
    for isa in softlane.available_isas():
        ours = softlane.attention(q, k, v, causal=causal, isa=isa)
        assert rms(ours - exact) <= 2 * rms(theirs - exact), isa


@pytest.mark.parametrize("shape", WORKLOADS["softmax"], ids=lambda shape: shape["name"])
def test_softmax_s_rms_error_is_at_most_twice_pytorch_s(rng, shape):
    x = torch.from_numpy(normal(rng, shape["rows"], shape["cols"]))
    exact = x.double().softmax(-1)
    bound = 2 * rms(x.softmax(-1) - exact)
    for isa in softlane.available_isas():
        assert rms(softlane.softmax(x, isa=isa) - exact) <= bound, isa


@pytest.mark.parametrize("settings", [{}, {"bias": False}, {"kdim": 10, "vdim": 10}])
def test_the_layer_matches_pytorch_s(settings):
    module = torch.nn.MultiheadAttention(24, 3, batch_first=True, **settings)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    layer = softlane.MultiHeadAttention.from_torch(module)
    x, memory = torch.randn(2, 5, 24), torch.randn(2, 9, module.kdim)
    padding = torch.arange(9) >= torch.tensor([[9], [4]])
    with torch.no_grad():
        expected = module(x, memory, memory, padding, average_attn_weights=False)
    results = layer(x, memory, key_lengths=[9, 4], return_weights=True)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted)
    assert layer.parameter_count() == sum(p.numel() for p in module.parameters())


@pytest.mark.parametrize("setting", ["add_bias_kv", "add_zero_attn"])
def test_a_layer_that_computes_something_else_is_refused(setting):
    with pytest.raises(ValueError, match=rf"^source: .*{setting}"):
        softlane.MultiHeadAttention.from_torch(torch.nn.MultiheadAttention(8, 2, **{setting: True}))


def test_two_processes_share_a_context():
    lines = sorted(run_python(ROOT / "examples/context_parallel.py").splitlines())
    reports = [line.split("; largest error ") for line in lines if line.startswith("rank")]
    assert [held for held, _ in reports] == [
        "rank 0 held keys 0 to 2047",
        "rank 1 held keys 2048 to 4095",
    ]
    assert all(float(error) < 1e-6 for _, error in reports)
