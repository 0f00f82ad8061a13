"""Softmax and log-softmax, and their derivatives."""

from softlane import _core
from softlane._types import Array


def softmax(
    x: Array,
    mask: Array | None = None,
    *,
    axis: int = -1,
    scale: float = 1.0,
    out: Array | None = None,
    threads: int | None = None,
    mask_true_hides: bool = False,
    isa: str | None = None,
) -> Array:
    """Return softmax(scale * x + mask) along an axis.

    `mask` broadcasts to x. A boolean one is True where visible, unless `mask_true_hides`. A float
    one is added, and its -inf hides. A hidden element gets 0, and so does a row with nothing
    visible. `out` may be x itself.
    """
    return _core.softmax(x, mask, axis, scale, mask_true_hides, False, out, threads, isa)


def log_softmax(
    x: Array,
    mask: Array | None = None,
    *,
    axis: int = -1,
    scale: float = 1.0,
    out: Array | None = None,
    threads: int | None = None,
    mask_true_hides: bool = False,
    isa: str | None = None,
) -> Array:
    """Return the logarithm of `softmax`, without its underflow. A hidden element gets -inf."""
    return _core.softmax(x, mask, axis, scale, mask_true_hides, True, out, threads, isa)


def softmax_backward(
    grad_out: Array,
    y: Array,
    mask: Array | None = None,
    *,
    axis: int = -1,
    scale: float = 1.0,
    out: Array | None = None,
    threads: int | None = None,
    mask_true_hides: bool = False,
    isa: str | None = None,
) -> Array:
    """Return the gradient with respect to x, from y = softmax(x, mask, ...) and y's gradient."""
    return _core.softmax_backward(
        grad_out, y, mask, axis, scale, mask_true_hides, False, out, threads, isa
    )


def log_softmax_backward(
    grad_out: Array,
    y: Array,
    mask: Array | None = None,
    *,
    axis: int = -1,
    scale: float = 1.0,
    out: Array | None = None,
    threads: int | None = None,
    mask_true_hides: bool = False,
    isa: str | None = None,
) -> Array:
    """Return the gradient with respect to x, from y = log_softmax(x, mask, ...) and y's."""
    return _core.softmax_backward(
        grad_out, y, mask, axis, scale, mask_true_hides, True, out, threads, isa
    )


def softmax_jacobian(
    y: Array, *, out: Array | None = None, threads: int | None = None, isa: str | None = None
) -> Array:
    """Return diag(y) - y y^T, [..., width, width], for each row y of a softmax's result."""
    return _core.softmax_jacobian(y, out, threads, isa)
