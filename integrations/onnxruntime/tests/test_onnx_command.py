"""python -m softlane.onnx, and the files that it must not harm."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_support import model_of, op_types, run

FEEDS = {"q": np.linspace(-1, 1, 64, dtype=np.float32).reshape(2, 32)}


def command(*arguments):
    line = [sys.executable, "-m", "softlane.onnx", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@pytest.fixture
def source(tmp_path):
    """A model with its weights in a file beside it."""
    body = "s = MatMul(q, w) p = Softmax(s) o = MatMul(p, w) y = Softmax(o)"
    model = model_of(body, FEEDS)
    weights = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="weights.data")
    return tmp_path / "in.onnx"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_reports_and_writes_a_model_that_runs(source):
    before, output = contents(source.parent), source.with_name("out.onnx")
    output.write_text("old")
    done = command(source, "-o", output, "--force")
    assert done.stdout.splitlines() == [
        "replaced 'p': MatMul, Softmax, MatMul",
        "left 'y': its input is the result of another attention",
        "1 replaced, 1 left",
    ]
    assert contents(source.parent).items() >= before.items()
    rewritten = onnx.load(output)
    assert "FusedAttention" in op_types(rewritten)
    np.testing.assert_allclose(run(rewritten, FEEDS), run(onnx.load(source), FEEDS), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "output", "flags", "message"),
    [
        ("in.onnx", "in.onnx", ["--force"], "never overwritten"),
        ("in.onnx", "link.onnx", ["--force"], "never overwritten"),
        ("in.onnx", "weights", ["--force"], "never overwritten"),
        ("in.onnx", "notes.txt", [], "--force"),
        ("in.onnx", "missing/out.onnx", [], "no folder"),
        ("notes.txt", "out.onnx", [], "not an ONNX model"),
        ("missing.onnx", "out.onnx", [], "No such file"),
    ],
)
def test_refuses_in_one_line_and_touches_nothing(source, model, output, flags, message):
    folder = source.parent
    (folder / "link.onnx").symlink_to(source)
    (folder / "notes.txt").write_text("not a model")
    before = contents(folder)
    done = command(folder / model, "-o", folder / output, *flags)
    assert done.returncode == 1
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
    assert contents(folder) == before
