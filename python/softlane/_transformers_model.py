"""What a transformers model says about its own attention, which softlane asks and never guesses."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import FrameType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._python_dispatch import _disable_current_modes
from transformers import PreTrainedModel
from transformers.utils.output_capturing import _active_collector

import softlane

Attention = Callable[..., tuple[Tensor, Tensor | None]]

_uses_interface: WeakSet[torch.nn.Module] = WeakSet()
_is_standard: WeakKeyDictionary[torch.nn.Module, bool] = WeakKeyDictionary()


def _methods(kind: type) -> Iterator[FunctionType]:
    for base in kind.__mro__:
        if base is torch.nn.Module:
            return
        for member in vars(base).values():
            if isinstance(member, FunctionType) and inspect.isfunction(inspect.unwrap(member)):
                yield inspect.unwrap(member)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _eager_location(kind: type) -> tuple[str, str] | None:
    for method in _methods(kind):
        for name in method.__code__.co_names:
            if name.endswith("eager_attention_forward") and hasattr(
                sys.modules.get(method.__module__), name
            ):
                return method.__module__, name
    return None


def eager_attention(module: torch.nn.Module) -> Attention | None:
    """Return the function that this layer calls under `eager`, if its code names one."""
    location = _eager_location(type(module))
    return None if location is None else getattr(sys.modules[location[0]], location[1])


def is_standard(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]
) -> bool:
    """Tell whether the layer's `eager` function computes what softlane reads from the options.

    That function may use anything that it finds on the layer, so each layer is tried once, on a few
    random tokens.
    """
    if not torch.compiler.is_compiling() and module in _is_standard:
        return _is_standard[module]
    sizes = query.shape[1], key.shape[1], value.shape[1], query.shape[3], value.shape[3]
    scale, softcap = options.get("scaling"), options.get("softcap")
    standard: bool = _try_once(
        module,
        tuple(guard_scalar(x) if isinstance(x, int | torch.SymInt) else int(x) for x in sizes),
        None if scale is None else guard_scalar(float(scale)),
        None if softcap is None else guard_scalar(float(softcap)),
        options.get("s_aux"),
        tuple(name for name, given in options.items() if given is not None),
    )
    return standard


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _try_once(module: torch.nn.Module, *trial: Any) -> bool:
    eager = eager_attention(module)
    # No tracer is to record the trial.
    with _disable_current_modes(), torch.no_grad(), torch.autocast("cpu", enabled=False):
        standard = _is_standard[module] = eager is None or _agrees(eager, module, *trial)
    return standard


def _agrees(
    eager: Attention,
    module: torch.nn.Module,
    sizes: tuple[int, ...],
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
    given: tuple[str, ...],
) -> bool:
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(1, *shape, generator=generator, dtype=torch.float32, device="cpu")

    heads, key_heads, value_heads, dim, value_dim = sizes
    queries, keys = 5, 7
    # Scores of up to about 10 are large enough for a soft cap of 50 to show.
    q = normal(heads, queries, dim) * (4 / (scale * dim**0.5) if scale else 4)
    k, v = normal(key_heads, keys, dim), normal(value_heads, keys, value_dim)
    mask, bias = normal(1, queries, keys), normal(heads, queries, keys)
    addend = mask + bias if "position_bias" in given else mask
    applied = {"dropout": 0.0, "softcap": softcap, "s_aux": sinks, "position_bias": bias}
    # softlane ignores the other options. If `eager` does not, it will stumble over a bare object.
    options = {name: applied.get(name, object()) for name in given} | {"scaling": scale}
    try:
        theirs = eager(module, q, k, v, mask, **options)[0].transpose(1, 2).float()
        ours = softlane.attention(q, k, v, addend, scale=scale, softcap=softcap, sinks=sinks)
    except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        return False
    return bool(ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=0, atol=1e-3))


def _callers_locals(kind: type) -> dict[str, Any]:
    """Return the variables of the innermost running method of that class."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not isinstance(frame.f_locals.get("self"), kind):
        frame = frame.f_back
    return {} if frame is None else frame.f_locals


@cache
def _keeps_request_for_weights(forward: Callable[..., Any]) -> bool:
    return "output_attentions" in inspect.signature(forward).parameters


def wants_weights(module: torch.nn.Module, options: dict[str, Any]) -> bool:
    """Tell whether the model will return this layer's weights. Few pass the request on to us."""
    if options.get("output_attentions"):
        return True
    if any("attentions" in name for name in _active_collector.get() or ()):
        return True  # hooks collect them
    kind = type(module)
    if kind.__name__.startswith("BridgeTower"):
        return True  # it always does, unasked
    return (
        not torch.compiler.is_compiling()
        and _keeps_request_for_weights(kind.forward)
        and bool(_callers_locals(kind).get("output_attentions"))
    )


def require_attention_interface() -> None:
    """Refuse the model that is asking for a mask, if none of its layers could call softlane."""
    # transformers hands a mask function the config alone, and any model can have any config.
    model = _callers_locals(PreTrainedModel).get("self")
    if model is None or model in _uses_interface:
        return
    kinds = {type(layer) for layer in model.modules() if not isinstance(layer, PreTrainedModel)}
    names = {name for kind in kinds for f in _methods(kind) for name in f.__code__.co_names}
    # An encoder may keep its own code while the decoder, from the same file, calls softlane.
    names |= {name for kind in kinds for name in dir(sys.modules.get(kind.__module__))}
    if not names & {"ALL_ATTENTION_FUNCTIONS", "get_interface"} and any(
        "Attention" in kind.__name__ for kind in kinds
    ):
        raise ValueError(
            f"attn_implementation: {type(model).__name__} has its own attention code, "
            "so it cannot use softlane"
        )
    _uses_interface.add(model)
