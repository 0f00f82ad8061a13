import numpy as np
import pytest

import softlane
from support import assert_close, assert_same_bits, normal, plain_softmax


def test_large_values(isa):
    y = softlane.softmax([10000, 10001, 10002, 10003], isa=isa)
    assert_close(y, [0.0321, 0.0871, 0.2369, 0.6439], atol=1e-4)


def test_any_rank_axis_scale_and_mask(seeded):
    shape = seeded.integers(1, 5, seeded.integers(1, 9))
    axis = int(seeded.integers(-len(shape), len(shape)))
    scale = seeded.choice([0, -1.5, 0.25, 1])
    x = normal(seeded, *shape)
    mask = seeded.random(np.where(seeded.random(len(shape)) < 0.5, shape, 1)) < 0.8
    expected = plain_softmax(np.where(mask, scale * x, -np.inf), axis)
    options = {"axis": axis, "scale": scale}

    y = softlane.softmax(x, mask, **options)
    assert_close(y, expected, atol=1e-6)
    assert_same_bits(softlane.softmax(x, ~mask, mask_true_hides=True, **options), y)
    assert_close(softlane.softmax(x, np.where(mask, 0, -np.inf), **options), expected, atol=1e-6)
    assert_close(np.exp(softlane.log_softmax(x, mask, **options)), expected, atol=1e-6)


def test_an_array_with_no_axes_is_one_row(isa):
    assert_close(softlane.softmax(-7.0, isa=isa), 1, atol=0)
    assert_close(softlane.log_softmax(np.float32(3), axis=0, isa=isa), 0, atol=0)
    assert_close(softlane.softmax(3.0, False, isa=isa), 0, atol=0)
    assert_close(softlane.softmax_backward(5.0, 1.0, isa=isa), 0, atol=0)


def test_in_place(rng):
    x = normal(rng, 3, 40)
    expected = softlane.softmax(x)
    assert softlane.softmax(x, out=x) is x
    assert_same_bits(x, expected)


def test_backward_is_the_jacobian_applied(rng, isa):
    x, grad = normal(rng, 3, 7), normal(rng, 3, 7)
    y = softlane.softmax(x, scale=0.5)
    jacobian = softlane.softmax_jacobian(y, isa=isa)
    assert_close(jacobian, [np.diag(row) - np.outer(row, row) for row in y], atol=1e-6)
    expected = 0.5 * np.einsum("rij,rj->ri", jacobian, grad)
    assert_close(softlane.softmax_backward(grad, y, scale=0.5, isa=isa), expected)
    log_y = softlane.log_softmax(x.T, axis=0)
    expected = grad.T - np.exp(log_y) * grad.T.sum(0)
    assert_close(softlane.log_softmax_backward(grad.T, log_y, axis=0, isa=isa), expected)


def test_errors_name_the_python_argument():
    y = np.ones((2, 3), np.float32)
    with pytest.raises(ValueError, match=r"^axis: "):
        softlane.softmax(y, axis=2)
    with pytest.raises(ValueError, match=r"^grad_out: "):
        softlane.softmax_backward(y.T, y)
    with pytest.raises(ValueError, match=r"^out: overlaps y$"):
        softlane.softmax_backward(y.copy(), y, out=y)
    with pytest.raises(ValueError, match=r"^y: .*limit"):
        softlane.softmax_jacobian(np.broadcast_to(np.float32(0), 10**7))
