"""What the extension needs from PyTorch. It loads this when it first meets a tensor."""

import os

import torch
from torch import get_num_threads as get_num_threads
from torch._C import _dispatch_tls_is_dispatch_key_included, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_OPERATOR = "use softlane.torch.scaled_dot_product_attention"


def is_intercepted() -> bool:
    """Tell whether a tracer or a dispatch mode expects to see all that happens to tensors."""
    return bool(
        _len_torch_dispatch_stack()
        or _is_tracing()
        or _dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
    )


def in_forward_mode() -> bool:
    """Tell whether tensors may carry tangents now."""
    return forward_ad._current_level >= 0


def _stored_elements(tensor: torch.Tensor) -> int:
    """Return how many elements its memory holds, from the tensor's first on."""
    try:
        storage = tensor.untyped_storage()
        if not storage.data_ptr():
            return 0
    except RuntimeError:  # the wrappers of torch.func have no storage
        return 0
    return storage.nbytes() // tensor.itemsize - int(tensor.storage_offset())


def plain_elements(tensor: torch.Tensor) -> int:
    """Return `_stored_elements`, or 0 if the tensor needs the closer look of `to_read`."""
    if tensor.requires_grad or tensor.is_neg() or in_forward_mode() or is_intercepted():
        return 0
    return _stored_elements(tensor)


def _redefines_operations(kind: type[torch.Tensor]) -> bool:
    function: object = kind.__torch_function__
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or (
        function is not torch._C._disabled_torch_function_impl
        and getattr(function, "__func__", None)
        is not vars(torch.Tensor)["__torch_function__"].__func__
    )


def _check(name: str, tensor: torch.Tensor) -> None:
    """Refuse a tensor that is more, or less, than the numbers in its memory."""
    if is_intercepted():
        raise TypeError(
            f"{name}: a PyTorch tracer or dispatch mode is active, and would not see this call; "
            f"make the call outside it, or {_OPERATOR}"
        )
    if _redefines_operations(type(tensor)):
        raise TypeError(
            f"{name}: is a {type(tensor).__name__}, whose values need not be those in its memory; "
            "pass a plain tensor"
        )
    if not tensor.is_cpu:
        raise TypeError(f"{name}: is on the device {tensor.device}; pass {name}.cpu()")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError(f"{name}: is sparse, nested or quantized; pass a dense tensor")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{name}: requires a gradient, which this call would not record; pass "
            f"{name}.detach(), or {_OPERATOR}"
        )
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    if tensor.numel() and last >= _stored_elements(tensor):
        raise TypeError(
            f"{name}: has no memory for its elements, as when its storage was freed or inside a "
            "torch.func transform; pass a plain tensor"
        )
    if in_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(
            f"{name}: has a forward-mode tangent, which this call would lose; pass "
            f"{name}.detach(), or {_OPERATOR}"
        )


def to_read(name: str, tensor: torch.Tensor) -> object:
    """Return a DLPack capsule of an input."""
    if type(tensor) is torch.Tensor and tensor._is_zerotensor():
        tensor = tensor.clone()  # autograd's zeros, which have no memory
    _check(name, tensor)
    # DLPack cannot say that a view stands for its memory's negation.
    return to_dlpack(tensor.resolve_neg() if tensor.is_neg() else tensor)


def to_write(name: str, tensor: torch.Tensor) -> object:
    """Return a DLPack capsule of an output."""
    _check(name, tensor)
    if tensor.is_neg():
        raise TypeError(f"{name}: is a negated view; pass a plain tensor")
    # Autograd then notices if it had saved the old values.
    torch.autograd.graph.increment_version(tensor)
    return to_dlpack(tensor)


def empty(shape: list[int], dtype: str) -> torch.Tensor:
    """Return a new result."""
    return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")


def openmp_user() -> bytes | None:
    """Return the path of a library that links PyTorch's OpenMP runtime, if it uses one."""
    if not torch.backends.openmp.is_available():
        return None
    return os.fsencode(torch._C.__file__)
