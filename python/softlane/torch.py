"""PyTorch's `scaled_dot_product_attention` on softlane's kernels, with autograd."""

import torch
from torch import Tensor

from softlane import _torch_ops

__all__ = ["scaled_dot_product_attention"]

# Taken now, so that a program may replace PyTorch's function with ours.
_pytorch_attention = torch.nn.functional.scaled_dot_product_attention
_NAMES = {"q": "query", "k": "key", "v": "value", "mask": "attn_mask"}


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute what `torch.nn.functional.scaled_dot_product_attention` does, on PyTorch's threads.

    For what softlane does not do (dropout, float64, other devices, a mask's gradient), this calls
    PyTorch, and warns once for each reason.
    """
    _check_tensors(query, key, value, attn_mask)
    reason = _torch_ops.unsupported(query, key, value, dropout_p, attn_mask)
    if reason is not None:
        _torch_ops.warn_once(reason)
        return _pytorch_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    query, key, value = _torch_ops.autocast(query, key, value)
    _check_types(query, key, value, attn_mask)
    query, key, value = _broadcast(query, key, value, enable_gqa)
    # Like PyTorch, lay the result out as the query is, so that a model's next reshape is free.
    token_major = query.dim() > 2 and bool(0 < query.stride(-3) < query.stride(-2))
    try:
        return _torch_ops.attention(
            query, key, value, attn_mask, None, is_causal, scale, None, token_major
        )
    except ValueError as error:
        name, colon, message = str(error).partition(":")
        raise ValueError(_NAMES.get(name, name) + colon + message) from None


def _check_tensors(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None) -> None:
    for name, tensor in ("query", query), ("key", key), ("value", value):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name}: must be a tensor, but is a {type(tensor).__name__}")
        if tensor.dim() < 2:
            raise ValueError(f"{name}: its shape is {list(tensor.shape)}, but it needs 2 axes")
    if attn_mask is not None and not isinstance(attn_mask, Tensor):
        raise TypeError(f"attn_mask: must be a tensor, but is a {type(attn_mask).__name__}")


def _check_types(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None) -> None:
    if query.dtype not in _torch_ops.FLOATS:
        raise TypeError(f"query: must be float32, float16 or bfloat16, but is {query.dtype}")
    for name, tensor in ("key", key), ("value", value):
        if tensor.dtype != query.dtype:
            raise TypeError(f"{name}: is {tensor.dtype}, but query is {query.dtype}")
    if attn_mask is not None and not (
        attn_mask.dtype == torch.bool or attn_mask.is_floating_point()
    ):
        raise TypeError(
            f"attn_mask: must be bool or float, but is {attn_mask.dtype}; "
            "if 1 means visible, pass attn_mask != 0"
        )


def _broadcast(
    query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Give all three the same batch axes, and key and value the same heads, as views."""
    if query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        return query, key, value
    tensors = query, key, value
    q_heads, k_heads, v_heads = (tensor.shape[-3] if tensor.dim() > 2 else 1 for tensor in tensors)
    heads = q_heads
    if q_heads == 1 and not enable_gqa:
        heads = k_heads if v_heads == 1 else v_heads
    for name, own in ("key", k_heads), ("value", v_heads):
        if own != heads and own != 1 and not (enable_gqa and own > 0 and heads % own == 0):
            advice = "that must divide" if enable_gqa else "without enable_gqa that must match"
            raise ValueError(f"{name}: has {own} heads, and {advice} the query's {heads}")

    kv_heads = k_heads if v_heads == 1 else v_heads
    if k_heads != 1 and k_heads != kv_heads:
        # Keys and values that are grouped differently: the one case that needs a copy.
        key = key.repeat_interleave(heads // k_heads, dim=-3)
        value = value.repeat_interleave(heads // v_heads, dim=-3)
        kv_heads = heads
    batch = query.shape[:-3]
    if not batch == key.shape[:-3] == value.shape[:-3]:
        try:
            batch = torch.broadcast_shapes(batch, key.shape[:-3], value.shape[:-3])
        except RuntimeError:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors)
            raise ValueError(f"query, key, value: the shapes {shapes} do not broadcast") from None
    return (
        query.expand(*batch, heads, -1, -1),
        key.expand(*batch, kv_heads, -1, -1),
        value.expand(*batch, kv_heads, -1, -1),
    )
