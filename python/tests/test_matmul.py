import copy

import numpy as np
import pytest

import softlane
from support import assert_close, assert_same_bits, normal


def test_any_leading_axes_packed_or_not(seeded):
    *leading, inner, columns = seeded.integers(0, 9, seeded.integers(2, 6))
    a, bias = normal(seeded, *leading, inner), normal(seeded, columns)
    b = normal(seeded, columns, inner).T
    out = softlane.matmul(a, b, bias)
    assert_close(out, a.astype(np.float64) @ b + bias)
    packed = softlane.PackedMatrix(b)
    assert copy.deepcopy(packed).shape == b.shape
    b[...] = np.nan
    assert_same_bits(softlane.matmul(a, packed, bias), out)


def test_errors_give_both_shapes():
    a, b = np.ones((2, 3)), np.ones((4, 5))
    for right in b, softlane.PackedMatrix(b):
        with pytest.raises(ValueError, match=r"^[ab]: (?=.*\[2, 3\])(?=.*\[4, 5\])"):
            softlane.matmul(a, right)
    with pytest.raises(ValueError, match=r"^bias: "):
        softlane.matmul(a, a.T, [1, 2, 3])
    with pytest.raises(ValueError, match=r"^b: "):
        softlane.PackedMatrix(np.ones((2, 3, 4)))
