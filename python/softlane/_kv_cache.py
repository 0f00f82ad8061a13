"""A growing store of one sequence's keys and values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from softlane import _core
from softlane._arrays import dtype_code, dtype_name
from softlane._types import Array, AttentionOptions, Causal, DType

if TYPE_CHECKING:
    from typing_extensions import Unpack


class KVCache:
    """One sequence's keys and values, for token-by-token decoding. Threads may share one.

    `dtype` is how they are stored: "float32", "float16", "bfloat16", any type of `Quantized`, or
    "int8", the most accurate of the 8-bit types. `len(cache)` is the number of tokens held.
    """

    def __init__(
        self,
        kv_heads: int,
        head_dim: int,
        dtype: DType = "float32",
        *,
        value_dim: int | None = None,
    ) -> None:
        self._dtype = dtype_code(dtype)
        self._cache = _core.kv_cache_create(kv_heads, head_dim, value_dim, self._dtype)
        self._kv_heads = int(kv_heads)
        self._head_dim = int(head_dim)
        self._value_dim = int(head_dim if value_dim is None else value_dim)

    @property
    def kv_heads(self) -> int:
        """The number of key and value heads."""
        return self._kv_heads

    @property
    def head_dim(self) -> int:
        """The size of a key."""
        return self._head_dim

    @property
    def value_dim(self) -> int:
        """The size of a value."""
        return self._value_dim

    @property
    def dtype(self) -> str:
        """The name of the storage type."""
        return dtype_name(self._dtype)

    def append(
        self, k: Array, v: Array, *, threads: int | None = None, isa: str | None = None
    ) -> None:
        """Add tokens, each of k and v as [kv_heads, tokens, dim]. A failure changes nothing.

        A finite element that is too large for the cache's type raises ValueError.
        """
        _core.kv_cache_append(self._cache, k, v, threads, isa)

    def attend(
        self,
        q: Array,
        mask: Array | None = None,
        *,
        causal: Causal = True,
        return_weights: bool = False,
        return_lse: bool = False,
        out: Array | None = None,
        threads: int | None = None,
        isa: str | None = None,
        **options: Unpack[AttentionOptions],
    ) -> Array:
        """Return `attention` over the cache, for the newest tokens' q of [heads, tokens, dim]."""
        every_option = {"mask": mask, "causal": causal, **options}
        return _core.kv_cache_attend(
            self._cache,
            self._value_dim,
            q,
            every_option,
            return_weights,
            return_lse,
            out,
            threads,
            isa,
        )

    def truncate(self, length: int) -> None:
        """Keep the first `length` tokens."""
        _core.kv_cache_truncate(self._cache, length)

    def reserve(self, length: int) -> None:
        """Make room for `length` tokens in all, so that appends up to there allocate nothing."""
        _core.kv_cache_reserve(self._cache, length)

    def fork(self) -> KVCache:
        """Return a cache that shares these tokens' memory. The two then change independently."""
        forked = object.__new__(type(self))
        vars(forked).update(vars(self), _cache=_core.kv_cache_fork(self._cache))
        return forked

    def __copy__(self) -> KVCache:
        return self.fork()

    def __deepcopy__(self, memo: object) -> KVCache:
        return self.fork()

    def __len__(self) -> int:
        return _core.kv_cache_length(self._cache)

    def __repr__(self) -> str:
        return (
            f"<softlane.KVCache of {len(self)} tokens, kv_heads={self.kv_heads}, "
            f"head_dim={self.head_dim}, value_dim={self.value_dim}, dtype={self.dtype}>"
        )
