"""The mask that a transformers model gets from softlane: `eager`'s, written out only on demand.

Models slice, add to and extend their masks, in code that is tested with `eager`. Any other form,
such as booleans or None for "causal", can change its meaning there. But `eager`'s mask takes a
float for each query and key, and hides nothing outright, so that no block could be skipped.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.masking_utils import causal_mask_function, eager_mask, sdpa_mask

from softlane import _torch_ops


class DeferredMask(Tensor):
    """An additive mask that says what it hides, until an operation needs its elements.

    Attributes:
        causal: Whether query i sees only the keys up to i.
        visible: If not None, True for each key that a query sees.
        blind: If not None, True for each query that sees no key.
        written: The elements, once they were needed. They may have been changed since, so the
            attributes above no longer count.
    """

    causal: bool
    visible: Tensor | None
    blind: Tensor | None
    written: Tensor | None

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls: type["DeferredMask"],
        shape: tuple[int, ...],
        dtype: torch.dtype,
        causal: bool,
        visible: Tensor | None,
    ) -> "DeferredMask":
        mask = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=torch.device("cpu"))
        mask.causal, mask.visible, mask.blind, mask.written = causal, visible, None, None
        if visible is not None:
            blind = ~visible.any(-1, keepdim=True)
            mask.blind = blind if blind.any() else None
        return mask

    def elements(self) -> Tensor:
        """Return a plain tensor of the same values, and leave the attributes in force."""
        if self.written is not None:
            return self.written
        elements = torch.zeros(self.shape, dtype=self.dtype, device="cpu")
        lowest = torch.finfo(self.dtype).min
        if self.causal:
            return elements.fill_(lowest).triu_(1)
        return elements if self.visible is None else elements.masked_fill_(~self.visible, lowest)

    def _write(self) -> Tensor:
        with torch.inference_mode(self.is_inference()):
            self.written = self.elements()
        return self.written

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operation: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, cls._write, (args, kwargs or {}))
        return operation(*args, **kwargs)


def create_mask(**request: Any) -> Tensor | None:
    """Return what transformers' `eager_mask` does for the same request."""
    mask: Tensor | None
    if _torch_ops.is_traced() or not _can_defer(request):
        mask = eager_mask(**request)
        return mask

    queries, keys = request["q_length"], request["kv_length"]
    shape = request["batch_size"], 1, queries, keys
    offset = _unpadded_causal_offset(request)
    if offset is not None and (offset == 0 or offset >= keys - 1):
        return DeferredMask(shape, request["dtype"], offset < keys - 1, None)
    mask = sdpa_mask(**request | {"allow_is_causal_skip": False})
    return None if mask is None else DeferredMask(mask.shape, request["dtype"], False, mask)


def _can_defer(request: dict[str, Any]) -> bool:
    return (
        torch.device(request.get("device", "cpu")).type == "cpu"
        and request.get("dtype") in _torch_ops.FLOATS
        and not torch._C._are_functorch_transforms_active()
    )


def _unpadded_causal_offset(request: dict[str, Any]) -> int | None:
    """Return the last key that the first query sees, if the mask is causal and nothing else."""
    if request.get("mask_function") is not causal_mask_function:
        return None
    first_query, first_key = int(request.get("q_offset", 0)), int(request.get("kv_offset", 0))
    padding = request.get("attention_mask")
    if padding is not None:
        end = min(first_query + request["q_length"], first_key + request["kv_length"])
        if padding.shape[-1] < end or not padding[:, first_key:end].all():
            return None
    return first_query - first_key
