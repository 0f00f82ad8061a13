"""What the extension needs from PyTorch. It loads this when it first meets a tensor."""

import os

import torch
from torch import get_num_threads as get_num_threads
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]


def _check(name: str, tensor: torch.Tensor) -> None:
    if not tensor.is_cpu:
        raise TypeError(f"{name}: is on the device {tensor.device}; pass {name}.cpu()")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError(f"{name}: is sparse, nested or quantized; pass a dense tensor")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{name}: requires a gradient, which this call would not record; pass "
            f"{name}.detach(), or use softlane.torch.scaled_dot_product_attention"
        )


def to_read(name: str, tensor: torch.Tensor) -> object:
    """Return a DLPack capsule of an input."""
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
