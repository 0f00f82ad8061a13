import sys
from pathlib import Path

import pytest
from llama_support import HERE, compile_program

sys.path.insert(0, str(HERE.parent / "tools"))


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, help="softlane's CMake build")
    parser.addoption("--peers", type=Path, help="the folder that check.sh fills")
    parser.addoption("--llama", type=Path, help="a llama.cpp with bin/, include/ and lib/")
    parser.addoption("--full", action="store_true", help="every case, and a longer text")


@pytest.fixture(scope="session")
def full(pytestconfig):
    return pytestconfig.getoption("full")


@pytest.fixture(scope="session")
def ggml(pytestconfig):
    return pytestconfig.getoption("peers") / "ggml"


@pytest.fixture(scope="session")
def oldest_source(pytestconfig):
    return pytestconfig.getoption("peers") / "oldest-llama.cpp"


@pytest.fixture(scope="session")
def llama(pytestconfig):
    return pytestconfig.getoption("llama") or pytest.skip("needs --llama")


@pytest.fixture(scope="session")
def model(ggml):
    """With f32 weights, because rounding activations to 8 bits hides attention's own error."""
    import gguf_models

    return gguf_models.smollm2(ggml / "source", ggml / "models", "f32")


@pytest.fixture(scope="session")
def backend_ops(ggml):
    program = ggml / "test-backend-ops"
    if not program.exists():
        compile_program(ggml / "source/tests/test-backend-ops.cpp", program, ggml, ["ggml"])
    return program
