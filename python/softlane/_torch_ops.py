"""The operators softlane::attention and softlane::attention_backward, as PyTorch sees them.

They take q, k and v with equal batch axes, and align `causal` at the top left.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils.flop_counter import register_flop_formula

import softlane
from softlane import _tensors

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# PyTorch's tracers put the last two in the place of plain tensors.
_PLAIN_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
_MAX_HEAD_DIM = 1024
_MAX_KEYS = 2**24
_MAX_RANK = 8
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


def unsupported(query: Tensor, key: Tensor, value: Tensor, *addends: Tensor | None) -> str | None:
    """Return what the operator cannot do with these tensors and masks, if anything."""
    for tensor in query, key, value, *addends:
        if tensor is None:
            continue
        if type(tensor) not in _PLAIN_TYPES:
            return "tensor subclasses"
        if not tensor.is_cpu:
            return "devices other than the CPU"
        if tensor.is_nested or tensor.layout != torch.strided:
            return "nested or sparse tensors"
        if tensor.dim() > _MAX_RANK:
            return f"more than {_MAX_RANK} axes"
    if query.dtype == torch.float64:
        return "float64"
    if not (0 < query.shape[-1] <= _MAX_HEAD_DIM and 0 < value.shape[-1] <= _MAX_HEAD_DIM):
        return f"head sizes outside 1 to {_MAX_HEAD_DIM}"
    # A test of a symbolic length would put a bound on it, which torch.export refuses.
    if not torch.compiler.is_compiling() and key.shape[-2] > _MAX_KEYS:
        return f"more than {_MAX_KEYS} keys"
    if records_gradient(*addends):
        return "the gradient of a mask"
    if torch._C._are_functorch_transforms_active() or _tensors.in_forward_mode():
        return "torch.func transforms or forward-mode gradients"
    if is_traced() and torch.onnx.is_in_onnx_export():
        return "export to ONNX"
    return None


def records_gradient(*tensors: Tensor | None) -> bool:
    """Tell whether autograd records an operation on these tensors."""
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def is_traced() -> bool:
    """Tell whether a compiler, a tracer or a dispatch mode is looking on."""
    return torch.compiler.is_compiling() or _tensors.is_intercepted()


def warn_once(reason: str, instead: str, stacklevel: int) -> None:
    """Say that other attention runs instead, the first time for each reason."""
    # A warning would end torch.compile's graph.
    if not torch.compiler.is_compiling() and reason not in _warned:
        _warned.add(reason)
        warnings.warn(
            f"softlane does not do {reason}, so {instead} runs", stacklevel=stacklevel + 1
        )


def autocast(tensor: Tensor) -> Tensor:
    """Convert an input as `torch.autocast` does for PyTorch's own attention."""
    if torch.is_autocast_enabled("cpu") and tensor.dtype in FLOATS:
        return tensor.to(torch.get_autocast_dtype("cpu"))
    return tensor


def attention(*arguments: Any) -> Tensor:
    """Return the output of softlane::attention, which takes the same arguments."""
    # The dispatcher costs as much as a whole decoding step's attention over a short context.
    watched = _is_watched(arguments[:5])
    out: Tensor = _operator(*arguments)[0] if watched else _forward(*arguments, return_lse=False)
    return out


def _is_watched(tensors: tuple[Tensor | None, ...]) -> bool:
    """Tell whether autograd, a compiler, a tracer, a mode or a subclass needs to see the call."""
    if is_traced() or torch._C._len_torch_function_stack():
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
    results = softlane.attention(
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
    return (results[0], results[1].float()) if return_lse else results


def _refusing_tangents(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch takes an operator with no forward-mode rule for a constant, and says nothing."""

    def checked(*arguments: Any) -> Any:
        if _tensors.in_forward_mode():
            raise RuntimeError(
                "softlane::attention has no forward-mode gradient, and this graph was recorded "
                "without one; call softlane.torch.scaled_dot_product_attention in forward mode"
            )
        return kernel(*arguments)

    return checked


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
    if mask is not None and mask.is_inference():
        mask = mask.clone()  # autograd cannot save it
    ctx.save_for_backward(q, k, v, *output, mask, sinks)
    ctx.mark_non_differentiable(output[1])


def _written_out(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float | None,
    softcap: float | None,
) -> Tensor:
    """Return the operator's output from PyTorch's operations, which have every derivative."""
    if q.dim() > 2:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q.float() @ k.float().mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if mask is not None:
        scores = (
            scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask.float()
        )
    if causal:
        scores = scores.where(
            scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf
        )
    if sinks is not None:
        scores = torch.cat([scores, sinks[..., None, None].expand(*scores.shape[:-1], 1)], -1)
    blind = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
    return (weights[..., : k.shape[-2]] @ v.float()).to(q.dtype)


def _gradients(ctx: Any, grad_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    q, k, v, out, lse, mask, sinks = saved = ctx.saved_tensors
    if torch.is_grad_enabled():
        # create_graph=True. The views keep the gradients apart where q, k and v are one tensor.
        inputs: list[Any] = [x if x is None else x.view_as(x) for x in (q, k, v, mask, sinks)]
        wanted = [x for x in inputs if records_gradient(x)]
        out = _written_out(*inputs, *ctx.options)
        found = iter(torch.autograd.grad(out, wanted, grad_out, create_graph=True))
        return *(next(found) if records_gradient(x) else None for x in inputs), *[None] * 4

    gradients = _backward_operator(grad_out, *saved, *ctx.options)
    grad_sinks = None
    if sinks is not None and sinks.requires_grad:
        # A sink is a key whose value is 0.
        weight = torch.exp(sinks.float().unsqueeze(-1) - lse).nan_to_num(nan=0.0)
        pull = (grad_out.float() * out.float()).sum(-1)
        grad_sinks = -(weight * pull).sum(-1).sum_to_size(sinks.shape).to(sinks.dtype)
    return *gradients, None, grad_sinks, None, None, None, None


def _no_derivative(ctx: Any, *gradients: Tensor) -> None:
    raise RuntimeError("softlane::attention_backward has no derivative")


# As PyTorch counts its own attention: every product in full, whatever the mask hides.
def _forward_flops(q: torch.Size, k: torch.Size, v: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


def _backward_flops(
    grad_out: torch.Size, q: torch.Size, k: torch.Size, v: torch.Size, *_: Any, **__: Any
) -> int:
    return 2 * math.prod(q[:-1]) * k[-2] * (3 * q[-1] + 2 * v[-1])


register_flop_formula(torch.ops.softlane.attention)(_forward_flops)
register_flop_formula(torch.ops.softlane.attention_backward)(_backward_flops)
torch.library.register_kernel(_operator, "cpu", _refusing_tangents(_forward), lib=_library)
torch.library.register_kernel(
    _backward_operator, "cpu", _refusing_tangents(_backward), lib=_library
)
torch.library.register_fake(_operator, _forward_shapes, lib=_library)
torch.library.register_fake(_backward_operator, _backward_shapes, lib=_library)
torch.library.register_autograd(_operator, _gradients, setup_context=_save, lib=_library)
torch.library.register_autograd(_backward_operator, _no_derivative, lib=_library)
