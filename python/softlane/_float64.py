"""Float64 on its way into float32 arithmetic: it is kept, narrowed, or refused.

Narrowing moves a value by 3e-8 of its size. That is harmless, except where the result depends on
small differences between large values, or on values too small for float32.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from softlane import _arrays
from softlane._types import Array

# A change in a score that is worth refusing: it moves a weight by 1.6%.
_VISIBLE_CHANGE = 2.0**-6
# No smaller value can be moved that far.
_LEAST_COARSE = 2.0**17
# A score this far below its row's largest has no weight to speak of.
_NEGLIGIBLE_GAP = 20.0
_ADVICE = "or pass isa='reference' for float64"


def convert(
    name: str,
    value: Array,
    role: str,
    float64: Literal["narrowed", "features", "kept", "kept_unless_exact"],
) -> NDArray[Any]:
    """Return an array that the extension can read. See Float64 in call.h."""
    given = _arrays.to_numpy(name, value)
    array = _arrays.convert(name, given, role, float64.startswith("kept"))
    with np.errstate(all="ignore"):
        if array.dtype == np.float64 and float64 == "kept_unless_exact":
            narrow = _distinct(array).astype(np.float32)
            if np.array_equal(narrow, _distinct(array)):
                return np.broadcast_to(narrow, array.shape)
        elif array.dtype == np.float32 and array.size and not np.can_cast(given.dtype, np.float32):
            wide, narrow = np.atleast_2d(_distinct(given), _distinct(array))
            if role == "mask":
                _check_mask(name, wide, narrow)
            elif role == "keys" and name == "k":
                _check_keys(name, wide, narrow)
            elif float64 == "features":
                _check_features(name, wide)
    return array


def _distinct(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array without what broadcasting repeats."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _check_mask(name: str, wide: NDArray[Any], narrow: NDArray[Any]) -> None:
    largest = wide.max(-1)
    coarse = np.isfinite(largest) & (np.abs(largest) >= _LEAST_COARSE)
    gaps, narrow_gaps = (x - x.max(-1, keepdims=True) for x in (wide[coarse], narrow[coarse]))
    matters = np.maximum(gaps, narrow_gaps) > -_NEGLIGIBLE_GAP
    if (matters & (np.abs(gaps - narrow_gaps) > _VISIBLE_CHANGE)).any():
        raise ValueError(
            f"{name}: a row is so far from 0 that float32 would lose its differences; "
            f"subtract each row's largest value, {_ADVICE}"
        )


def _check_keys(name: str, wide: NDArray[Any], narrow: NDArray[Any]) -> None:
    if not max(narrow.max(), -narrow.min()) >= _LEAST_COARSE:
        return
    # A shift that all keys share changes no weight.
    lost = np.ptp(wide - narrow, axis=-2)
    if ((lost > _VISIBLE_CHANGE) & (lost > 2.0**-10 * np.ptp(wide, axis=-2))).any():
        raise ValueError(
            f"{name}: the keys are so far from 0 that float32 would lose their differences; "
            f"subtract their mean, {_ADVICE}"
        )


def _check_features(name: str, wide: NDArray[Any]) -> None:
    # Each query must have a weight, but some keys may have none.
    largest = np.abs(wide).max(-1 if name == "q" else (-2, -1))
    if ((largest > 0) & (largest < np.finfo(np.float32).tiny)).any():
        raise ValueError(f"{name}: its features underflow float32; scale them up, {_ADVICE}")
