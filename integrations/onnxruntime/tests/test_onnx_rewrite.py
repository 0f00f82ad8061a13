"""The exported pattern in its many spellings: a rewritten model gives what the original gave."""

import os

import minilm
import numpy as np
import pytest
from onnx_support import constant, model_of, normal, op_types, run

import softlane.onnx

TAIL = "p = Softmax<axis=-1>(s) y = MatMul(p, v)"


def operands(*leading, **more):
    q, kt, v = normal(*leading, 5, 8), normal(*leading, 8, 7), normal(*leading, 7, 6)
    return {"q": q, "kt": kt, "v": v, **more}


VISIBLE = np.tri(5, 7, -1, dtype=bool)  # the first row sees nothing
FUSED = {
    "two axes": (f"s = MatMul(q, kt) {TAIL}", operands()),
    "three axes": (f"s = MatMul(q, kt) {TAIL}", operands(3)),
    "six axes": (f"s = MatMul(q, kt) {TAIL}", operands(2, 1, 3, 2)),
    "empty batch": (f"s = MatMul(q, kt) {TAIL}", operands(0, 2)),
    "broadcast operands": (
        f"a = MatMul(q, kt) s = Add(bias, a) {TAIL}",
        {
            "q": normal(3, 1, 8),
            "kt": normal(8, 7),
            "v": normal(4, 1, 1, 7, 6),
            "bias": normal(2, 1, 5, 7),
        },
    ),
    "transposes": (
        f"""qh = Transpose<perm=[0,2,1,3]>(q) kh = Transpose<perm=[0,2,1,3]>(k)
        kt = Transpose<perm=[0,1,3,2]>(kh) vh = Transpose<perm=[1,2,0,3]>(v)
        a = MatMul(qh, kt) {constant("c", 2.5)} b = Div(a, c) s = Add(b, bias)
        p = Softmax<axis=3>(s) o = MatMul(p, vh) y = Transpose<perm=[2,0,1,3]>(o)""",
        {
            "q": normal(2, 5, 3, 8),
            "k": normal(2, 7, 3, 8),
            "v": normal(7, 2, 3, 6),
            "bias": normal(2, 1, 1, 7),
        },
    ),
    "scales known only at run time": (
        f"a = Mul(q, c) b = Mul(c, kt) s = MatMul(a, b) {TAIL}",
        operands(2, 3, c=np.array([0.6], np.float32)),
    ),
    "where, then a bias": (
        f"""a = MatMul(q, kt) {constant("low", "-3.4028234e38")} b = Where(visible, a, low)
        s = Add(b, bias) {TAIL}""",
        operands(2, 3, visible=VISIBLE, bias=normal(7)),
    ),
    "masked fill with a NaN guard": (
        f"""a = MatMul(q, kt) {constant("low", "-inf")} {constant("zero", 0)}
        s = Where(hidden, low, a) w = Softmax(s)
        bad = IsNaN(w) p = Where(bad, zero, w) y = MatMul(p, v)""",
        operands(2, 3, hidden=~VISIBLE),
    ),
    "casts that do nothing": (
        "a = MatMul(q, kt) s = Cast<to=1>(a) w = Softmax(s) p = Cast<to=1>(w) y = MatMul(p, v)",
        operands(2),
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_fuses(name):
    body, feeds = FUSED[name]
    model = model_of(body, feeds)
    before = model.SerializeToString()
    rewritten, report = softlane.onnx.rewrite(model)
    assert model.SerializeToString() == before
    assert (len(report.replaced), report.left) == (1, [])
    assert not {"MatMul", "Softmax", "Transpose"} & set(op_types(rewritten))
    actual, wanted = run(rewritten, feeds)[0], run(model, feeds)[0]
    np.testing.assert_allclose(actual, wanted, atol=1e-5, equal_nan=False, strict=True)


LEFT = {
    "axis is not known to be the last": (
        "s = MatMul(q, kt) p = Softmax<axis=1>(s) y = MatMul(p, v)",
        "y",
    ),
    "scores are used elsewhere": (f"s = MatMul(q, kt) {TAIL}", "y s"),
    "does not go to one MatMul": (f"s = MatMul(q, kt) {TAIL}", "y p"),
    "goes through Tanh": (f"a = MatMul(q, kt) s = Tanh(a) {TAIL}", "y"),
    "goes through Mul": (f"a = MatMul(q, kt) s = Mul(a, bias) {TAIL}", "y"),
    "scaled after they are masked": (
        f"a = MatMul(q, kt) b = Add(a, bias) {constant('c', 2)} s = Mul(b, c) {TAIL}",
        "y",
    ),
    "goes through Where": (
        f"a = MatMul(q, kt) {constant('c', -5)} s = Where(visible, a, c) {TAIL}",
        "y",
    ),
}


@pytest.mark.parametrize("reason", LEFT)
def test_leaves(reason):
    body, outputs = LEFT[reason]
    model = model_of(body, operands(2, bias=normal(7), visible=VISIBLE), outputs)
    rewritten, report = softlane.onnx.rewrite(model)
    assert rewritten == model
    assert reason in report.left[0][1]


def test_two_softmaxes_that_share_a_matmul():
    body = """s = MatMul(q, kt) p = Softmax(s) t = MatMul(p, v) w = Softmax(t) y = MatMul(w, u)"""
    feeds = operands(2, u=normal(6, 4))
    model = model_of(body, feeds)
    rewritten, report = softlane.onnx.rewrite(model)
    assert len(report.replaced) == op_types(rewritten).count("FusedAttention")
    np.testing.assert_allclose(run(rewritten, feeds)[0], run(model, feeds)[0], atol=1e-5)


def test_inside_a_branch():
    branch = f"then () => (float[2,5,6] y) {{ s = MatMul(q, kt) {TAIL} }}"
    other = "else () => (float[2,5,6] z) { t = MatMul(q, kt) z = MatMul(t, v) }"
    feeds = operands(2, flag=np.array(True))
    model = model_of(f"out = If<then_branch={branch}, else_branch={other}>(flag)", feeds, "out")
    rewritten, report = softlane.onnx.rewrite(model)
    assert len(report.replaced) == 1
    np.testing.assert_allclose(run(rewritten, feeds)[0], run(model, feeds)[0], atol=1e-5)


def test_an_old_softmax_over_several_axes_is_left():
    model = model_of("y = Softmax(q)", {"q": normal(2, 3, 4)}, opset=11)
    assert "several axes" in softlane.onnx.rewrite(model, all_operators=True)[1].left[0][1]


def test_a_bad_shape_is_an_error_that_names_the_input():
    feeds = {**operands(2), "kt": normal(2, 8, 9)}
    rewritten, _ = softlane.onnx.rewrite(model_of(f"s = MatMul(q, kt) {TAIL}", feeds))
    with pytest.raises(Exception, match="Kt: does not broadcast"):
        run(rewritten, feeds)


def test_past_without_present_outputs():
    feeds = {name: normal(2, 2, 3, 8) for name in ("q", "k", "v", "past_k", "past_v")}
    call = "= Attention<is_causal=1>(q, k, v, , past_k, past_v)"
    rewritten, _ = softlane.onnx.rewrite(model_of(f"y {call}", feeds, opset=23))
    k, v = (np.concatenate([feeds[f"past_{x}"], feeds[x]], 2) for x in "kv")
    wanted = softlane.attention(feeds["q"], k, v, causal=True)
    np.testing.assert_array_equal(run(rewritten, feeds)[0], wanted)


def test_threads_change_no_bit_and_are_the_sessions_own():
    feeds = {name: normal(1, 8, 512, 64) for name in "qkv"}
    rewritten, _ = softlane.onnx.rewrite(model_of("y = Attention(q, k, v)", feeds, opset=23))
    alone = run(rewritten, feeds)[0]
    before = len(os.listdir("/proc/self/task"))
    np.testing.assert_array_equal(run(rewritten, feeds, threads=3)[0], alone)
    assert len(os.listdir("/proc/self/task")) == before  # softlane's own pool would remain


@pytest.mark.models
def test_minilm():
    model = minilm.load_model()
    rewritten, report = softlane.onnx.rewrite(model)
    assert (len(report.replaced), report.left) == (6, [])
    feeds = minilm.tokenize(3, 70)
    wanted = run(model, feeds)[0]
    for threads in (1, 2):
        np.testing.assert_allclose(run(rewritten, feeds, threads)[0], wanted, atol=minilm.TOLERANCE)
