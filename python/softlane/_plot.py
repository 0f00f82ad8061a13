"""Pictures of attention's weights."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Sequence, Sized
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from softlane._arrays import convert, to_numpy
from softlane._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

_MOST_PANELS = 256
_MOST_CELLS = 128  # along a side; more are pooled
_MOST_LABELS = 40
_MOST_NUMBERED = 12
_LONGEST_LABEL = 16
_HIDDEN_COLOUR = "#c8c8c8"


def plot_weights(
    weights: Array,
    tokens: Sequence[object] | None = None,
    *,
    query_tokens: Sequence[object] | None = None,
    mask: Array | None = None,
) -> Figure:
    """Draw one heatmap per head, and return the matplotlib figure.

    Small matrices show their numbers. Long ones are pooled: a cell shows its largest weight.

    Args:
        weights: [..., heads, queries, keys] or [queries, keys], as `return_weights` gives them.
        tokens: A label per key. The queries take the last of them.
        query_tokens: The queries' own labels, for cross-attention.
        mask: Boolean, False where a key is hidden; by default, where its weight is exactly 0.
    """
    try:
        from matplotlib import colormaps, pyplot
        from matplotlib.patches import Patch
    except ImportError as error:
        raise ImportError("plot_weights needs matplotlib: pip install matplotlib") from error

    panels, hidden, titles = _read_panels(weights, mask)
    queries, keys = panels.shape[1:]
    query_labels, key_labels = _read_labels(tokens, query_tokens, queries, keys)
    steps = math.ceil(queries / _MOST_CELLS), math.ceil(keys / _MOST_CELLS)
    cells = np.ma.masked_array(
        _pool(np.maximum, np.where(hidden, 0, panels), steps), _pool(np.logical_and, hidden, steps)
    )
    top = float(np.max(cells.data, where=np.isfinite(cells.data), initial=0)) or 1.0

    rows = math.ceil(len(panels) / max(4, math.ceil(math.sqrt(len(panels)))))
    columns = math.ceil(len(panels) / rows)
    size = columns * _inches(keys) + 1, rows * _inches(queries) + 0.5
    figure, grid = pyplot.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    colours = colormaps["viridis"].with_extremes(bad=_HIDDEN_COLOUR, under="red")
    extent = -0.5, cells.shape[2] * steps[1] - 0.5, cells.shape[1] * steps[0] - 0.5, -0.5
    for axes, panel, title in zip(grid.flat, cells, titles, strict=False):
        # matplotlib would draw a NaN as it draws a hidden cell.
        shown = np.ma.masked_array(np.where(np.isfinite(panel.data), panel.data, -1), panel.mask)
        image = axes.imshow(
            shown, colours, vmin=0, vmax=top, extent=extent, aspect="auto", interpolation="none"
        )
        axes.set(title=title, xlim=(-0.5, keys - 0.5), ylim=(queries - 0.5, -0.5))
        _label(axes.xaxis, key_labels, rotation=0 if tokens is None else 90)
        _label(axes.yaxis, query_labels, rotation=0)
        if max(queries, keys) <= _MOST_NUMBERED:
            _write_numbers(axes, panel, top)
    for axes in grid.flat[len(panels) :]:
        axes.set_axis_off()

    pooled = f"largest weight of {steps[0]} queries by {steps[1]} keys"
    figure.colorbar(image, ax=grid, label="weight" if steps == (1, 1) else pooled, aspect=20 * rows)
    figure.supxlabel("key")
    figure.supylabel("query")
    notes = [Patch(color=_HIDDEN_COLOUR, label="hidden")] if cells.mask.any() else []
    if not np.isfinite(cells.data).all():
        notes.append(Patch(color="red", label="not finite"))
    if notes:
        figure.legend(handles=notes, loc="outside upper right", ncols=2, frameon=False)
    return figure


def _read_panels(
    weights: Array, mask: Array | None
) -> tuple[NDArray[Any], NDArray[np.bool_], list[str]]:
    if hasattr(weights, "detach"):
        weights = weights.detach().float()  # NumPy cannot take PyTorch's bfloat16
    array = convert("weights", weights, "floats", False).astype(np.float32)
    if array.ndim < 2 or array.size == 0:
        raise ValueError(f"weights: its shape is {list(array.shape)}, which has no cells to draw")
    leading = array.shape[:-2]
    if math.prod(leading) > _MOST_PANELS:
        raise ValueError(
            f"weights: has {math.prod(leading)} heads in all, but the limit is {_MOST_PANELS}; "
            "pass a slice of it"
        )
    hidden = array == 0
    if mask is not None:
        visible = convert("mask", to_numpy("mask", mask), "flags", False)
        try:
            hidden = ~np.broadcast_to(visible, array.shape)
        except ValueError:
            raise ValueError(
                f"mask: its shape {list(visible.shape)} does not broadcast to {list(array.shape)}"
            ) from None
    sequences, heads = math.prod(leading[:-1]), math.prod(leading[-1:])
    titles = [
        (f"sequence {sequence}, " if sequences > 1 else "") + (f"head {head}" if leading else "")
        for sequence, head in np.ndindex(sequences, heads)
    ]
    shape = -1, *array.shape[-2:]
    return array.reshape(shape), hidden.reshape(shape), titles


def _read_labels(
    tokens: Sequence[object] | None, query_tokens: Sequence[object] | None, queries: int, keys: int
) -> tuple[Sequence[object], Sequence[object]]:
    for name, labels, count, labelled in (
        ("tokens", tokens, keys, "keys"),
        ("query_tokens", query_tokens, queries, "queries"),
    ):
        if isinstance(labels, str):
            raise TypeError(f"{name}: must be a list of labels, not one string; split it")
        if not isinstance(labels, Sized | None):
            raise TypeError(f"{name}: must be a list of labels, but is a {type(labels).__name__}")
        if labels is not None and len(labels) != count:
            raise ValueError(f"{name}: has {len(labels)} labels, but there are {count} {labelled}")
    if query_tokens is None:
        query_tokens = range(queries) if tokens is None or queries > keys else tokens[-queries:]
    return query_tokens, range(keys) if tokens is None else tokens


def _pool(combine: np.ufunc, panels: NDArray[Any], steps: tuple[int, int]) -> NDArray[Any]:
    for axis, step in enumerate(steps, start=1):
        panels = combine.reduceat(panels, range(0, panels.shape[axis], step), axis=axis)
    return panels


def _inches(cells: int) -> float:
    return min(1.4 + 0.32 * cells, 5.5)


def _label(axis: Axis, labels: Sequence[object], rotation: int) -> None:
    positions = range(0, len(labels), math.ceil(len(labels) / _MOST_LABELS))
    if isinstance(labels, range):
        positions = range(0, len(labels), math.ceil(len(labels) / _MOST_NUMBERED))
    texts = [_printable(str(labels[position])) for position in positions]
    # A token such as "$x$" is text, not a formula.
    axis.set_ticks(positions, texts, rotation=rotation, fontsize=8, parse_math=False, usetex=False)


def _printable(label: str) -> str:
    if len(label) > _LONGEST_LABEL:
        label = label[: _LONGEST_LABEL - 1] + "…"
    return "".join(
        repr(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs", "Cn") else letter
        for letter in label
    )


def _write_numbers(axes: Axes, panel: np.ma.MaskedArray[Any, Any], top: float) -> None:
    for row, column in np.argwhere(~np.ma.getmaskarray(panel)):
        weight = panel[row, column]
        colour = "black" if weight > 0.55 * top else "white"
        axes.text(column, row, f"{weight:.2f}", color=colour, ha="center", va="center", fontsize=8)
