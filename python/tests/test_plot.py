import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import softlane
from support import assert_close, qkv

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def panels(figure):
    return [axes for axes in figure.axes if axes.images]


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_one_panel_per_head_with_hidden_cells_apart(rng):
    q, k, v = qkv(rng, batch=(1,), heads=6, n=2, m=3)
    _, weights = softlane.attention(q, k, v, causal=True, return_weights=True)
    drawn = panels(softlane.plot_weights(weights, ["a", "b", "c"]))
    assert [axes.get_title() for axes in drawn] == [f"head {head}" for head in range(6)]
    for axes, head in zip(drawn, weights[0], strict=True):
        cells = axes.images[0].get_array()
        assert_close(cells.data, head, atol=0)
        assert cells.mask.tolist() == [[False, False, True], [False, False, False]]
        assert [text.get_text() for text in axes.texts] == [f"{w:.2f}" for w in head[head > 0]]
        assert (labels(axes.yaxis), labels(axes.xaxis)) == (["b", "c"], ["a", "b", "c"])


def test_cross_attention_labels_each_side():
    (axes,) = panels(softlane.plot_weights(np.ones((3, 2)), ["a", "b"], query_tokens=list("xyz")))
    assert (labels(axes.yaxis), labels(axes.xaxis)) == (["x", "y", "z"], ["a", "b"])


def test_a_mask_tells_a_zero_weight_and_a_nan_from_a_hidden_key():
    figure = softlane.plot_weights([[1, 0, 0, np.nan]], mask=[True, True, False, True])
    image = panels(figure)[0].images[0]
    assert len({tuple(colour) for colour in image.to_rgba(image.get_array())[0]}) == 4


def test_labels_stay_text():
    tokens = ["<s>", "&", r"$\broken{$", "λόγος", "a\n\0"]
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        softlane.plot_weights(np.eye(5), tokens).savefig(svg, format="svg")
    texts = set(ElementTree.fromstring(svg.getvalue()).itertext())
    assert texts >= {*tokens[:4], r"a\n\x00"}


def test_pooling_keeps_a_lone_peak():
    weights = np.tri(1000, dtype=np.float32) / 1000
    weights[999, 3] = 0.9
    cells = panels(softlane.plot_weights(weights))[0].images[0].get_array()
    assert cells.shape == (125, 125)
    assert cells[-1, 0] == weights[999, 3]
    assert (cells.mask == ~np.tri(125, dtype=bool)).all()


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (ValueError, "weights", [1.0]),
        (ValueError, "weights", np.ones((0, 3))),
        (ValueError, "weights", np.ones((300, 1, 1))),
        (ValueError, "tokens", ["a"]),
        (TypeError, "tokens", "abc"),
        (TypeError, "tokens", iter("abc")),
        (ValueError, "query_tokens", ["a"]),
        (ValueError, "mask", [True, False]),
    ],
)
def test_errors(error, name, value):
    with pytest.raises(error, match=rf"^{name}: "):
        softlane.plot_weights(**{"weights": np.eye(3), name: value})
