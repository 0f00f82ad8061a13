"""Inputs on which a fused kernel, left to itself, would differ from the nodes that it replaces."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from onnx.reference import ReferenceEvaluator
from onnx_support import constant, model_of, normal, run

import softlane.onnx


def replaced(model):
    rewritten, report = softlane.onnx.rewrite(model)
    assert (len(report.replaced), report.left) == (1, [])
    return rewritten


def heads(dim=8, value_dim=8, **more):
    q, k, v = normal(2, 4, 5, dim), normal(2, 2, 7, dim), normal(2, 2, 7, value_dim)
    return {"q": q, "k": k, "v": v, **more}


MASKED = "y = Attention(q, k, v, mask)"


@pytest.mark.parametrize("mask", [np.ones((2, 1, 5, 1), bool), normal(5, 1)])
@pytest.mark.parametrize("dim", [8, 1032])
def test_a_mask_of_width_1_broadcasts_in_opset_23_and_is_padded_after_it(mask, dim):
    feeds = heads(dim, mask=mask)
    unmasked = run(model_of("y = Attention(q, k, v)", feeds, opset=23), feeds)[0]
    first_value = np.broadcast_to(feeds["v"].repeat(2, 1)[:, :, :1], unmasked.shape)
    for opset, wanted in (23, unmasked), (24, first_value), (25, first_value):
        actual = run(replaced(model_of(MASKED, feeds, opset=opset)), feeds)[0]
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


def test_a_short_mask_is_an_error_in_opset_23():
    feeds = heads(mask=np.ones((5, 3), bool))
    with pytest.raises(Exception, match="mask: "):
        run(replaced(model_of(MASKED, feeds, opset=23)), feeds)


def test_a_node_that_does_not_say_its_opset_refuses_a_mask_of_width_1():
    feeds = heads(mask=np.ones((5, 1), bool))
    model = replaced(model_of(MASKED, feeds, opset=23))
    del model.graph.node[0].attribute[:]
    with pytest.raises(Exception, match="opset: is needed"):
        run(model, feeds)


@pytest.mark.parametrize(
    ("attributes", "opset", "reason"),
    [
        ("softcap=-2.0", 23, "softcap is -2"),
        ("softcap=inf", 23, "softcap is inf"),
        ("scale=-1.0", 23, "scale is -1"),
        ("scale=nan", 23, "scale is nan"),
        ("is_causal=2", 23, "is_causal"),
        ("left_window_size=-2", 25, "window size"),
        ("left_window_size=2", 24, "no attribute 'left_window_size'"),
    ],
)
def test_attributes_without_one_meaning_are_left(attributes, opset, reason):
    model = model_of(f"y = Attention<{attributes}>(q, k, v)", heads(), opset=opset)
    rewritten, report = softlane.onnx.rewrite(model)
    assert rewritten == model
    assert reason in report.left[0][1]


@pytest.mark.parametrize("operand", [0, 1, 2])
def test_a_head_that_is_known_to_be_too_large_is_left(operand):
    model = model_of("y = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v)", heads(), opset=23)
    model.graph.input[operand].type.tensor_type.shape.dim[3].dim_value = 1032
    assert "head size" in softlane.onnx.rewrite(model)[1].left[0][1]


@pytest.mark.parametrize("sizes", [(1032, 8), (8, 1032), (8, 8)])
@pytest.mark.parametrize(
    ("attributes", "inputs", "more"),
    [
        ("is_causal=1, softcap=1.5", "", {}),
        ("scale=0.01", ", mask", {"mask": normal(4, 5, 6)}),
        ("left_window_size=1, right_window_size=2", ", mask", {"mask": normal(5, 7) > -1}),
        ("is_causal=1", ", , , , lengths", {"lengths": np.array([7, 3])}),
    ],
)
def test_heads_of_any_size_run(sizes, attributes, inputs, more):
    feeds = heads(*sizes, **more)
    body = f"y, pk, pv, w = Attention<qk_matmul_output_mode=3, {attributes}>(q, k, v{inputs})"
    model = model_of(body, feeds, "y w", opset=25)
    wanted = ReferenceEvaluator(model).run(None, feeds)
    for actual, expected in zip(run(replaced(model), feeds), wanted, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_with_as_many_queries_as_keys_onnx_still_takes_them_for_the_last_real_ones():
    feeds = {**heads(), "q": normal(2, 4, 7, 8), "lengths": np.array([7, 4])}
    model = model_of("y = Attention<is_causal=1>(q, k, v, , , , lengths)", feeds, opset=24)
    wanted = ReferenceEvaluator(model).run(None, feeds)[0]
    np.testing.assert_allclose(run(replaced(model), feeds)[0], wanted, atol=1e-5)


PLAIN = "p = Softmax(s) y = MatMul(p, v)"
GUARDED = f"""w = Softmax(s) bad = IsNaN(w) {constant("zero", 0)} p = Where(bad, zero, w)
    y = MatMul(p, v)"""
LOWEST = np.finfo(np.float32).min
MASKS = {
    "fill": "s = Where(visible, a, low)",
    "fill, then a bias": "b = Where(visible, a, low) s = Add(b, bias)",
    "a bias, then a fill": "b = Add(bias, a) hidden = Not(visible) s = Where(hidden, low, b)",
    "two fills": f"""b = Where(visible, a, low) {constant("lower", "-2e30")}
        s = Where(real, b, lower)""",
}


@pytest.mark.parametrize("tail", [PLAIN, GUARDED], ids=["plain", "guarded"])
@pytest.mark.parametrize("low", ["-1e30", "-3.4028234e38", "-inf"])
@pytest.mark.parametrize("masks", MASKS)
@pytest.mark.parametrize("garbage", [np.nan, np.inf, 1e36])
@pytest.mark.parametrize("dim", [8, 1032])
def test_a_where_hides_any_score(masks, low, tail, garbage, dim):
    """Key 6 is garbage and hidden. Row 0 sees nothing, and rows 1 and 2 only padding."""
    real = np.arange(7) >= 2
    feeds = {
        "q": normal(2, 70, dim) / dim**0.5,
        "kt": normal(2, dim, 7),
        "v": normal(2, 7, 6),
        "visible": np.tri(70, 7, -1, dtype=bool) & (np.arange(7) < 6),
        "real": real,
        "bias": np.where(real, normal(7), LOWEST),
    }
    feeds["kt"][..., 6] = garbage
    model = model_of(f"a = MatMul(q, kt) {constant('low', low)} {MASKS[masks]} {tail}", feeds)
    wanted = run(model, feeds)[0]
    assert np.isfinite(wanted[:, 3:]).all()
    # A row with no finite score gives zeros, where the original has NaN.
    np.testing.assert_allclose(run(replaced(model), feeds)[0], np.nan_to_num(wanted), atol=1e-5)


@pytest.mark.parametrize("garbage", [np.nan, np.inf])
@pytest.mark.parametrize("tail", [PLAIN, GUARDED], ids=["plain", "guarded"])
def test_a_nan_is_hidden_only_by_a_guard(tail, garbage):
    feeds = {"q": normal(3, 2, 2, 5, 8), "kt": normal(8, 7), "v": normal(7, 6)}
    feeds["q"][1, 0, 1, 2:4, 0] = garbage
    feeds["kt"][0, 0] = 1  # so that not every score of such a row is -inf
    model = model_of(f"s = MatMul(q, kt) {tail}", feeds)
    wanted = run(model, feeds)[0]
    assert np.isnan(wanted).any() == (tail == PLAIN)
    np.testing.assert_allclose(run(replaced(model), feeds)[0], wanted, atol=1e-5)


def test_a_fill_in_float16():
    feeds = {"q": normal(5, 1032) / 32, "kt": normal(1032, 7), "v": normal(7, 6), "bias": normal(7)}
    feeds = {name: x.astype(np.float16) for name, x in feeds.items()}
    feeds["visible"] = np.tri(5, 7, dtype=bool)
    body = f"a = MatMul(q, kt) {MASKS['fill, then a bias']} {PLAIN}"
    model = model_of(body, feeds)
    model.graph.initializer.append(from_array(np.array(-np.inf, np.float16), "low"))
    np.testing.assert_allclose(run(replaced(model), feeds)[0], run(model, feeds)[0], atol=5e-3)


def test_a_scale_that_is_not_finite_gives_nan_and_no_error():
    feeds = {"q": normal(5, 8), "kt": normal(8, 7), "v": normal(7, 6), "c": np.zeros(1, np.float32)}
    feeds["q"][:] = 0
    model = model_of(f"a = MatMul(q, kt) s = Div(a, c) {PLAIN}", feeds)
    assert np.isnan(run(replaced(model), feeds)[0]).all()


@pytest.mark.parametrize(
    ("unknown", "reason"), [(0, "not known to have from 2"), (3, "not known to be the last")]
)
def test_an_unknown_rank_that_matters_is_left(unknown, reason):
    feeds = {"q": normal(5, 8), "kt": normal(8, 7), "v": normal(7, 6), "bias": normal(2, 5, 7)}
    body = "a = MatMul(q, kt) s = Add(a, bias) p = Softmax<axis=1>(s) y = MatMul(p, v)"
    model = model_of(body, feeds)
    model.graph.input[unknown].type.tensor_type.ClearField("shape")
    assert reason in softlane.onnx.rewrite(model)[1].left[0][1]
