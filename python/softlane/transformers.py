"""Importing this makes `attn_implementation="softlane"` work in Hugging Face transformers."""

import sys
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

import softlane
from softlane import _torch_ops

__all__ = ["attention_forward"]


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """Return a layer's attention as [batch, tokens, heads, dim], and its weights on request."""
    sinks, softcap, bias = kwargs.get("s_aux"), kwargs.get("softcap"), kwargs.get("position_bias")
    if kwargs.get("sinks") is not None:
        raise ValueError("sinks: softlane has one per head, not per token; use another attention")
    mask = attention_mask if bias is None else _add_bias(attention_mask, bias)
    reason = _torch_ops.unsupported(query, key, value, dropout, mask)
    if reason is not None:
        if sinks is not None or softcap is not None:
            raise ValueError(
                f"softlane does not do {reason}, and PyTorch's attention has no sinks or "
                'soft-capping; use attn_implementation="eager"'
            )
        _torch_ops.warn_once(reason)
        results: tuple[Tensor, None] = sdpa_attention_forward(
            module, query, key, value, attention_mask, dropout, scaling, is_causal, **kwargs
        )
        return results

    # transformers leaves the mask out when it would show all keys, or be causal from the top left.
    if is_causal is None:
        is_causal = getattr(module, "is_causal", None)
    if is_causal is None:
        is_causal = _takes_sdpa_masks(type(module).__module__)
    causal = False
    if query.shape[2] > 1 and attention_mask is None and is_causal:
        causal = True
    query, key, value = _torch_ops.autocast(query, key, value)
    if query.shape[0] == 1 and key.shape[0] != 1:
        query = query.expand(key.shape[0], -1, -1, -1)  # learned queries, shared by the batch
    out = _torch_ops.attention(query, key, value, mask, sinks, causal, scaling, softcap, True)

    weights = None
    if kwargs.get("output_attentions"):
        with torch.no_grad():
            _, weights = softlane.attention(
                query,
                key,
                value,
                mask,
                causal="top_left" if causal else False,
                scale=scaling,
                softcap=softcap,
                sinks=sinks,
                return_weights=True,
            )
    return out.transpose(1, 2), weights


def _add_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _takes_sdpa_masks(modeling_module: str) -> bool:
    """Tell whether the models in that Python module expect boolean masks, or none at all."""
    if modeling_module not in sys.modules:
        return True
    members = vars(sys.modules[modeling_module])
    # Such a model would ignore us, and misread our masks.
    if "ALL_ATTENTION_FUNCTIONS" not in members and modeling_module.startswith("transformers."):
        raise ValueError(
            f"attn_implementation: {modeling_module} has its own attention code, "
            "so it cannot use softlane"
        )
    flags = [
        vars(member)["_supports_sdpa"]
        for member in members.values()
        if isinstance(member, type)
        and member.__module__ == modeling_module
        and "_supports_sdpa" in vars(member)
    ]
    return any(flags)


def _create_mask(*args: Any, **kwargs: Any) -> Tensor | None:
    config_module = type(kwargs.get("config")).__module__
    modeling_module = config_module.replace(".configuration_", ".modeling_")
    boolean = modeling_module == config_module or _takes_sdpa_masks(modeling_module)
    mask: Tensor | None = (sdpa_mask if boolean else eager_mask)(*args, **kwargs)
    return mask


AttentionInterface.register("softlane", attention_forward)
AttentionMaskInterface.register("softlane", _create_mask)
