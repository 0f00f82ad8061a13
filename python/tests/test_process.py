"""The package among Python's threads, and in a process of its own."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import softlane
from support import ROOT, assert_close, assert_same_bits, normal, qkv, run_python


def test_a_call_lets_other_threads_run(rng):
    q, k, v = qkv(rng, n=256, m=256)
    seen, gave_up = threading.Event(), threading.Event()

    def work():
        deadline = time.monotonic() + 60
        while not seen.is_set() and time.monotonic() < deadline:
            softlane.attention(q, k, v, threads=1)
        gave_up.set()

    # With no forced switches, this thread goes on before the deadline only if a call frees the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=work)
        worker.start()
        in_time = not gave_up.is_set()
        seen.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert in_time


def test_threads_share_a_cache():
    cache = softlane.KVCache(2, 16)
    ones = np.ones((2, 50, 16), np.float32)
    cache.append(ones, ones)

    def work(role):
        for _ in range(100):
            if role == 0:
                cache.truncate(50)
            elif role < 3:
                cache.append(ones, ones)
            out, weights = (cache.fork() if role == 3 else cache).attend(ones, return_weights=True)
            assert_close(out, ones)
            assert weights.shape[-1] % 50 == 0

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(work, range(5)))


def test_threads_share_a_linear_state(rng):
    x = normal(rng, 2, 50, 32)
    shared, alone = softlane.LinearState(2, 32), softlane.LinearState(2, 32)

    def step(state):
        return softlane.linear_attention(x, x, x, causal=True, state=state)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, [shared] * 200))
    for _ in range(200):
        step(alone)
    assert len(shared) == 200 * 50
    assert_same_bits(step(shared), step(alone))


def test_python_exits_cleanly_while_daemon_threads_are_in_calls():
    program = """
import threading, time, numpy, softlane
x = numpy.ones((64, 64), "float32")
def work():
    while True:
        softlane.attention(x, x, x)
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
print("done")
"""
    assert run_python("-c", program) == "done\n"


def test_the_environment_chooses_the_defaults():
    last = softlane.available_isas()[-1]
    program = "import softlane; print(softlane.isa(), softlane.default_threads())"
    settings = {"SOFTLANE_ISA": last.upper(), "SOFTLANE_NUM_THREADS": "3"}
    assert run_python("-c", program, env=os.environ | settings) == f"{last} 3\n"


def test_an_isa_that_the_cpu_lacks_is_an_error_that_lists_the_others():
    program = """
import softlane
try:
    softlane.softmax([1.0])
except ValueError as error:
    print(error)
"""
    message = run_python("-c", program, env=os.environ | {"SOFTLANE_ISA": "mmx\udcff"})
    assert message.startswith("SOFTLANE_ISA: ")
    assert all(isa in message for isa in softlane.available_isas())


def test_importing_loads_no_optional_package():
    program = "import sys, softlane; softlane.softmax([1.0]); print(*sys.modules)"
    loaded = set(run_python("-c", program).split())
    assert not loaded & {"torch", "transformers", "matplotlib", "ml_dtypes", "onnxruntime"}


def test_the_walkthrough_reproduces_the_published_table():
    lines = run_python(ROOT / "examples/walkthrough.py").splitlines()
    table = np.array([line.split() for line in lines[-5:]], float).T
    assert_close(table[0], [4, 16, 64, 256, 1024], atol=0)
    assert_close(table[1], [0.532, 0.743, 0.878, 0.939, 0.971], atol=0.02)
    assert_close(table[2], [0.347, 0.353, 0.361, 0.366, 0.361], atol=0.02)
