"""Ctrl-C, fork and busy readers. A case that hangs runs into its process's alarm."""

import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import softlane
from support import assert_same_bits, normal, run_python


def repeated(*shape):
    return np.broadcast_to(np.full(shape[-1], 0.01, np.float32), shape)


@pytest.fixture
def timer():
    """Return a function that has a signal handler run every 20 ms."""
    previous = signal.getsignal(signal.SIGALRM)

    def start(handler):
        signal.signal(signal.SIGALRM, lambda *_: handler())
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)

    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


def press_ctrl_c():
    signal.setitimer(signal.ITIMER_REAL, 0)
    raise KeyboardInterrupt


def unwritten(*shape):
    """Return zeros that take no memory until they are written."""
    return np.zeros(shape, np.float16)


# Each would take far longer than the timer, and write something other than 0 all over `out`.
LONG_CALLS = {
    "attention": (
        (4096, 512),
        lambda out, **how: softlane.attention(
            repeated(4096, 512), *[repeated(1 << 14, 512)] * 2, out=out, **how
        ),
    ),
    "softmax": (
        (1 << 20, 512),
        lambda out, **how: softlane.softmax(repeated(*out.shape), out=out, **how),
    ),
    "softmax of long rows": (
        (64, 1 << 23),
        lambda out, **how: softlane.log_softmax(repeated(*out.shape), out=out, **how),
    ),
    "softmax_backward": (
        (1 << 20, 512),
        lambda out, **how: softlane.softmax_backward(*[repeated(*out.shape)] * 2, out=out, **how),
    ),
    "softmax_jacobian": (
        (2048, 512, 512),
        lambda out, **how: softlane.softmax_jacobian(repeated(2048, 512), out=out, **how),
    ),
    "merge": (
        (1 << 15, 512),
        lambda out, **how: softlane.merge(
            [repeated(*out.shape)] * 1000, [repeated(1 << 15)] * 1000, out=out, **how
        ),
    ),
    "linear_attention": (
        (1, 512),
        lambda out, **how: softlane.linear_attention(
            repeated(1, 512), *[repeated(1 << 20, 512)] * 2, out=out, **how
        ),
    ),
    "matmul": (
        (1 << 14, 4096),
        lambda out, **how: softlane.matmul(
            repeated(1 << 14, 4096), repeated(4096, 4096), out=out, **how
        ),
    ),
    "rope": (
        (1 << 20, 512),
        lambda out, **how: softlane.rope(repeated(*out.shape), out=out, **how),
    ),
}


@pytest.mark.parametrize("how", [{"threads": 1}, {"threads": 2}, {"isa": "reference"}], ids=str)
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call_before_its_end(name, how, timer):
    shape, call = LONG_CALLS[name]
    out = unwritten(*shape)
    timer(press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        call(out, **how)
    assert not out.reshape(-1)[-1]


def test_ctrl_c_leaves_a_state_as_it_was(rng, timer):
    x, many = normal(rng, 2, 20, 256), repeated(2, 1 << 22, 256)
    state = softlane.LinearState(2, 256)
    softlane.linear_attention(x, x, x, causal=True, state=state)
    untouched = state.fork()
    timer(press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        softlane.linear_attention(x, many, many, causal=True, state=state)
    assert len(state) == 20
    steps = (softlane.linear_attention(x, x, x, causal=True, state=s) for s in (state, untouched))
    assert_same_bits(*steps)


def test_ctrl_c_takes_a_layers_tokens_out_of_its_cache(rng, timer):
    layer = softlane.MultiHeadAttention(*[normal(rng, 64, 64)] * 4, heads=1)
    cache = softlane.KVCache(1, 64)
    layer(repeated(3, 64), cache=cache)
    # By then the tokens are in the cache, and attention is under way.
    signals = iter(range(10, -1, -1))
    timer(lambda: next(signals) or press_ctrl_c())
    with pytest.raises(KeyboardInterrupt):
        layer(repeated(1 << 16, 64), cache=cache)
    assert len(cache) == 3


def test_a_handler_that_does_not_raise_lets_the_call_go_on(timer):
    many = repeated(1 << 15, 256)
    expected = softlane.linear_attention(many[:1], many, many)
    timer(lambda: softlane.softmax([1.0, 2.0]))
    assert_same_bits(softlane.linear_attention(many[:1], many, many), expected)


def test_a_handler_cannot_wait_for_its_own_threads_call(timer):
    many, state = repeated(1 << 22, 256), softlane.LinearState(1, 256)
    timer(lambda: len(state))
    with pytest.raises(RuntimeError, match="in use by a call of the same thread"):
        softlane.linear_attention(many[:1], many, many, causal=True, state=state)
    assert len(state) == 0


def test_attends_do_not_hold_off_an_append():
    cache, q = softlane.KVCache(1, 64), repeated(256, 64)
    cache.append(*[repeated(4096, 64)] * 2)
    done, attends = threading.Event(), []

    def attend():
        while not done.is_set() and len(attends) < 3000:
            cache.attend(q, threads=1)
            attends.append(None)

    readers = [threading.Thread(target=attend) for _ in range(4)]
    for reader in readers:
        reader.start()
    while len(attends) < 8:
        time.sleep(0.01)
    for _ in range(5):
        cache.append(q[:1], q[:1])
    done.set()
    for reader in readers:
        reader.join()
    assert len(attends) < 3000


def test_a_child_can_use_what_other_threads_were_using():
    program = """
import os, signal, threading, numpy as np, softlane
signal.alarm(120)
x = np.ones((1000, 64), "float32")
cache, state = softlane.KVCache(1, 64), softlane.LinearState(1, 64)
cache.append(x, x)
def write():
    cache.append(x, x)
    cache.truncate(1000)
def step():
    return softlane.linear_attention(x, x, x, causal=True, normalize=False, state=state)
def forever(work):
    while True:
        work()
for work in write, step, lambda: cache.attend(x):
    threading.Thread(target=forever, args=[work], daemon=True).start()
for _ in range(10):
    if os.fork() == 0:
        signal.alarm(60)
        write()
        tokens = len(state)
        whole = np.isclose(step()[0, 0], 256 * (tokens + 1), rtol=1e-5, atol=0)
        os._exit(0 if whole and np.allclose(cache.attend(x), 1) else 1)
    print(os.wait()[1], end="")
"""
    assert run_python("-c", program) == "0" * 10


@pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs"
)
@pytest.mark.parametrize("narrowed", ["never", "before OpenMP", "after OpenMP"])
def test_the_pool_has_the_users_cpus_when_openmp_pins_the_main_thread(narrowed):
    program = """
import ctypes, os, sys
allowed = os.sched_getaffinity(0)
if sys.argv[1] != "never":
    allowed = {max(allowed)}
if sys.argv[1] == "before OpenMP":
    os.sched_setaffinity(0, allowed)
ctypes.CDLL("libgomp.so.1")  # as importing torch does
if sys.argv[1] == "after OpenMP":
    os.sched_setaffinity(0, allowed)
assert len(os.sched_getaffinity(0)) == 1
import numpy, softlane
before = set(os.listdir("/proc/self/task"))
softlane.softmax(numpy.ones((512, 4096), "float32"), threads=2)
(helper,) = set(os.listdir("/proc/self/task")) - before
print(os.sched_getaffinity(int(helper)) == allowed)
"""
    settings = os.environ | {"OMP_PROC_BIND": "true"}
    assert run_python("-c", program, narrowed, env=settings) == "True\n"
