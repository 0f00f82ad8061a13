"""Linear attention, and its state for decoding."""

from __future__ import annotations

from typing import Literal

from softlane import _core
from softlane._types import Array


class LinearState:
    """All that causal linear attention remembers, in a fixed size. Threads may share one.

    `len(state)` is the number of tokens seen.
    """

    def __init__(
        self, kv_heads: int, head_dim: int, *, value_dim: int | None = None, batch: int = 1
    ) -> None:
        self._state = _core.linear_state_create(kv_heads, head_dim, value_dim, batch)

    def fork(self) -> LinearState:
        """Return a copy. The two then change independently."""
        forked = object.__new__(type(self))
        vars(forked).update(vars(self), _state=_core.linear_state_fork(self._state))
        return forked

    def __copy__(self) -> LinearState:
        return self.fork()

    def __deepcopy__(self, memo: object) -> LinearState:
        return self.fork()

    def __len__(self) -> int:
        return _core.linear_state_length(self._state)

    def __repr__(self) -> str:
        return f"<softlane.LinearState after {len(self)} tokens>"


def linear_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    feature_map: Literal["elu", "identity"] = "elu",
    normalize: bool = True,
    decay: Array | None = None,
    state: LinearState | None = None,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
) -> Array:
    """Return the mean of v weighted by f(q) . f(k), in time that is linear in the tokens.

    This is a different function from softmax attention, not a faster way to compute it.

    Args:
        q: Shaped as for `attention`.
        k: Likewise.
        v: Likewise.
        causal: A query sees no later key. The queries are the last of the tokens.
        feature_map: "elu" for f(x) = elu(x) + 1; "identity" if q and k already are features.
        normalize: Divide by the sum of the weights.
        decay: Causal only: a factor in (0, 1] per step back, for all KV heads or for each.
        state: Causal only: stands for the earlier tokens, and takes in these.
        out: Takes the result.
        threads: The most threads to use.
        isa: The instruction set, or "reference".
    """
    if state is not None and not isinstance(state, LinearState):
        raise TypeError(f"state: must be a LinearState, but is a {type(state).__name__}")
    held = None if state is None else state._state
    return _core.linear_attention(
        q, k, v, causal, feature_map, normalize, decay, held, out, threads, isa
    )
