"""The matrix product."""

from __future__ import annotations

from softlane import _core
from softlane._types import Array


class PackedMatrix:
    """A copy of an [inner, columns] matrix in the order that `matmul` reads fastest."""

    def __init__(self, b: Array, *, threads: int | None = None, isa: str | None = None) -> None:
        self._packed = _core.pack(b, threads, isa)

    @property
    def shape(self) -> tuple[int, int]:
        """The matrix's (inner, columns)."""
        return self._packed.shape

    def __deepcopy__(self, memo: object) -> PackedMatrix:
        return self  # nothing can change it

    def __repr__(self) -> str:
        return f"<softlane.PackedMatrix of shape {self.shape}>"


def matmul(
    a: Array,
    b: Array | PackedMatrix,
    bias: Array | None = None,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
) -> Array:
    """Return a @ b + bias, for a of [..., inner], b of [inner, columns] and bias of [columns].

    A row's bits do not depend on the other rows, or on whether b is packed.
    """
    right = b._packed if isinstance(b, PackedMatrix) else b
    return _core.matmul(a, right, bias, out, threads, isa)
