"""The operators softlane::attention and softlane::attention_backward, as PyTorch sees them.

They take q, k and v with equal batch axes, and align `causal` at the top left.
"""

import warnings
from typing import Any

import torch
from torch import Tensor

import softlane

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_MAX_HEAD_DIM = 1024
_warned: set[str] = set()

_OPTIONS = "Tensor? mask, Tensor? sinks, bool causal, float? scale, float? softcap"
_library = torch.library.Library("softlane", "DEF")
_library.define(
    f"attention(Tensor q, Tensor k, Tensor v, {_OPTIONS}, bool token_major) -> (Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.define(
    "attention_backward(Tensor grad_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, "
    f"{_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
_operator = torch.ops.softlane.attention.default
_backward_operator = torch.ops.softlane.attention_backward.default


def unsupported(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, mask: Tensor | None
) -> str | None:
    """Return what a call asks for that the operator cannot do, if anything."""
    if dropout != 0:
        return "dropout"
    for tensor in (query, key, value) if mask is None else (query, key, value, mask):
        if not tensor.is_cpu:
            return "devices other than the CPU"
        if tensor.is_nested or tensor.layout != torch.strided:
            return "nested or sparse tensors"
    if query.dtype == torch.float64:
        return "float64"
    if query.shape[-1] > _MAX_HEAD_DIM or value.shape[-1] > _MAX_HEAD_DIM:
        return f"head sizes above {_MAX_HEAD_DIM}"
    if mask is not None and mask.requires_grad and torch.is_grad_enabled():
        return "the gradient of a mask"
    if mask is not None and type(mask).__name__ == "CausalBias":
        return "torch.nn.attention.bias masks"
    if not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    ):
        return "torch.func transforms or forward-mode gradients"
    return None


def warn_once(reason: str) -> None:
    """Say that PyTorch's attention runs instead, the first time for each reason."""
    # A warning would end torch.compile's graph.
    if not torch.compiler.is_compiling() and reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"softlane does not do {reason}, so PyTorch's attention runs", stacklevel=3)


def autocast(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Convert the inputs as `torch.autocast` does for PyTorch's own attention."""
    if not torch.is_autocast_enabled("cpu"):
        return query, key, value
    dtype = torch.get_autocast_dtype("cpu")
    return query.to(dtype), key.to(dtype), value.to(dtype)


def attention(*arguments: Any) -> Tensor:
    """Return the output of softlane::attention, which takes the same arguments."""
    # The dispatcher costs as much as a whole decoding step's attention over a short context.
    watched = _is_watched(arguments[:5])
    out: Tensor = _operator(*arguments)[0] if watched else _forward(*arguments, return_lse=False)
    return out


def _is_watched(tensors: tuple[Tensor | None, ...]) -> bool:
    """Tell whether autograd, a compiler, a tracer, a mode or a subclass needs to see the call."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return True
    if torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack():
        return True
    recording = torch.is_grad_enabled()
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) is not Tensor or (recording and tensor.requires_grad):
            return True
    return torch._C._autograd._profiler_enabled()


def _new_output(q: Tensor, v: Tensor, token_major: bool) -> Tensor:
    *leading, queries, _ = q.shape
    if not token_major:
        return q.new_empty((*leading, queries, v.shape[-1]))
    return q.new_empty((*leading[:-1], queries, leading[-1], v.shape[-1])).transpose(-3, -2)


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float | None,
    softcap: float | None,
    token_major: bool,
    *,
    return_lse: bool = True,
) -> Any:
    return softlane.attention(
        q,
        k,
        v,
        mask,
        causal="top_left" if causal else False,
        scale=scale,
        softcap=softcap,
        sinks=sinks,
        return_lse=return_lse,
        # With one query the two layouts are the same.
        out=_new_output(q, v, token_major) if token_major and q.shape[-2] > 1 else None,
    )


def _backward(
    grad_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float | None,
    softcap: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    return softlane.attention_backward(
        grad_out,
        q,
        k,
        v,
        out,
        lse,
        mask,
        causal="top_left" if causal else False,
        scale=scale,
        softcap=softcap,
        sinks=sinks,
    )


def _forward_shapes(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    return _new_output(q, v, options[-1]), q.new_empty(q.shape[:-1], dtype=torch.float32)


def _backward_shapes(
    grad_out: Tensor, q: Tensor, k: Tensor, v: Tensor, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, mask, sinks, *ctx.options, _ = inputs
    if mask is not None and mask.requires_grad:
        raise ValueError("mask: softlane has no gradient for it; pass mask.detach()")
    ctx.save_for_backward(q, k, v, *output, mask, sinks)
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, grad_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    *_, out, lse, _, sinks = saved = ctx.saved_tensors
    gradients = _backward_operator(grad_out, *saved, *ctx.options)
    grad_sinks = None
    if sinks is not None and sinks.requires_grad:
        # A sink is a key whose value is 0.
        weight = torch.exp(sinks.float().unsqueeze(-1) - lse).nan_to_num(nan=0.0)
        pull = (grad_out.float() * out.float()).sum(-1)
        grad_sinks = -(weight * pull).sum(-1).sum_to_size(sinks.shape).to(sinks.dtype)
    return *gradients, None, grad_sinks, None, None, None, None


def _no_second_derivative(ctx: Any, *gradients: Tensor) -> None:
    raise RuntimeError("softlane's attention has no second derivative")


torch.library.register_kernel(_operator, "cpu", _forward, lib=_library)
torch.library.register_kernel(_backward_operator, "cpu", _backward, lib=_library)
torch.library.register_fake(_operator, _forward_shapes, lib=_library)
torch.library.register_fake(_backward_operator, _backward_shapes, lib=_library)
torch.library.register_autograd(_operator, _gradients, setup_context=_save, lib=_library)
torch.library.register_autograd(_backward_operator, _no_second_derivative, lib=_library)
