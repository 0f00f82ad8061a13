"""Reads other libraries' attention layers: their weights, and how they are called.

A module is loaded only if its `forward` is one that is known here, since many that keep their
weights under the same names compute something else. A mapping holds no code, so it is taken for the
standard layer unless it has arrays that the standard layer lacks.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from softlane._types import Array

# transformers has copies of these two layers under many names. The tests run each one.
BERT_COPIES = (
    "AlignText", "AltRoberta", "Bert", "BertGeneration", "BridgeTower", "Camembert",
    "ChineseCLIPText", "ClapText", "Data2VecText", "Electra", "Ernie", "LayoutLM", "MarkupLM",
    "RemBert", "Roberta", "RoCBert", "Splinter", "Tapas", "VisualBert", "XLMRoberta",
)  # fmt: skip
GPT2_COPIES = ("GPT2", "DecisionTransformerGPT2", "ImageGPT")


@dataclass(frozen=True)
class Conventions:
    """What a layer does in a call that does not say otherwise."""

    causal: bool = False
    scale: float | None = None
    needs_memory: bool = False
    batch_first: bool | None = True  # None if the source does not tell
    torch_masks: bool = False


# The keywords of `MultiHeadAttention`, and how to call it.
Loaded = tuple[dict[str, Any], Conventions]


class _Source:
    """What lies below a prefix, in a module or in a mapping."""

    def __init__(self, source: Any, prefix: str = "") -> None:
        self.is_module = not isinstance(source, Mapping)
        if self.is_module and not hasattr(source, "state_dict"):
            raise TypeError(
                "source: must be a PyTorch module or a mapping of names to arrays, "
                f"but is a {type(source).__name__}"
            )
        self._source = source
        self.arrays = source.state_dict() if self.is_module else source
        self._prefix = prefix.removesuffix(".") + "." if prefix else ""
        self._read: set[str] = set()

    def optional(self, name: str) -> Array | None:
        self._read.add(name)
        array = self.arrays.get(self._prefix + name)
        return array.detach() if array is not None and hasattr(array, "detach") else array

    def matrix(self, name: str) -> Array:
        array = self.optional(name)
        if array is None:
            elsewhere = [key.removesuffix(name) for key in self.arrays if key.endswith(name)]
            hint = f"; try prefix={elsewhere[0].removesuffix('.')!r}" if elsewhere else ""
            raise ValueError(f"source: has no {self._prefix + name!r}{hint}")
        if getattr(array, "ndim", None) != 2:
            raise ValueError(f"source: {self._prefix + name!r} is not an array with 2 axes")
        return array

    def check_all_read(self, *ignored: str) -> None:
        """Refuse an array that was not asked for, unless its name starts with one of `ignored`."""
        for key in self.arrays:
            name = key.removeprefix(self._prefix)
            if key.startswith(self._prefix) and not (
                name in self._read or name.startswith(ignored)
            ):
                raise ValueError(f"source: has {key!r}, which the layer would leave out")

    def setting(self, path: str, default: Any = None) -> Any:
        """Return an attribute of the module below the prefix; a mapping has none."""
        found = self._source if self.is_module else None
        for name in filter(None, (self._prefix + path).split(".")):
            found = getattr(found, name, None)
        return default if found is None else found

    def known_class(self, path: str, package: str, names: Container[str]) -> str | None:
        """Return the class whose `forward` the module at `path` runs. It must be one of these."""
        if not self.is_module:
            return None
        module = self.setting(path)
        forward: Any = getattr(module, "forward", None)
        owner = getattr(forward, "__qualname__", "").removesuffix(".forward")
        if owner not in names or not forward.__module__.startswith(package):
            raise ValueError(
                f"source: the forward of its {type(module).__name__} is not one that softlane "
                "knows; if that is the standard layer, load its state_dict()"
            )
        return owner

    def heads(self, given: int | None, path: str) -> int:
        """Return the number of heads, from the caller or from the module."""
        own = self.setting(path)
        if own is None and given is None:
            raise TypeError("heads: is required, as the weights alone do not tell it")
        if own is not None and given is not None and given != own:
            raise ValueError(f"heads: is {given}, but the module has {own}")
        return int(own) if given is None else given


def _split(letter: str, fused: Array | None, parts: str) -> dict[str, Array]:
    """Name the equal parts of a fused array's last axis."""
    if fused is None:
        return {}
    size, rest = divmod(fused.shape[-1], len(parts))
    if rest:
        raise ValueError(
            f"source: a fused array of shape {list(fused.shape)} is not {len(parts)} equal parts"
        )
    return {
        f"{letter}_{part}": fused[..., index * size : (index + 1) * size]
        for index, part in enumerate(parts)
    }


def load_torch(module: Any, heads: int | None, batch_first: bool | None) -> Loaded:
    """Read torch.nn.MultiheadAttention, whose weights are [out, in]."""
    source = _Source(module)
    if source.optional("bias_k") is not None or source.setting("add_zero_attn"):
        raise ValueError("source: add_bias_kv and add_zero_attn are not supported")
    if source.optional("q_proj_weight") is None:
        projections = _split("w", source.matrix("in_proj_weight").T, "qkv")
    else:
        projections = {f"w_{part}": source.matrix(f"{part}_proj_weight").T for part in "qkv"}
    arguments = {
        **projections,
        **_split("b", source.optional("in_proj_bias"), "qkv"),
        "w_o": source.matrix("out_proj.weight").T,
        "b_o": source.optional("out_proj.bias"),
        "heads": source.heads(heads, "num_heads"),
    }
    source.known_class("", "torch.nn.", ["MultiheadAttention"])
    source.check_all_read()
    if batch_first is None and source.is_module:
        batch_first = bool(module.batch_first)
    return arguments, Conventions(batch_first=batch_first, torch_masks=True)


def load_bert(model: Any, heads: int | None, prefix: str) -> Loaded:
    """Read BERT's four linear layers, whose weights are [out, in]."""
    source = _Source(model, prefix)
    arguments: dict[str, Any] = {}
    names = {"q": "self.query", "k": "self.key", "v": "self.value", "o": "output.dense"}
    for part, name in names.items():
        arguments[f"w_{part}"] = source.matrix(f"{name}.weight").T
        arguments[f"b_{part}"] = source.optional(f"{name}.bias")
        source.known_class(name, "torch.nn.", ["Linear"])
    known = [f"{copy}{kind}Attention" for copy in BERT_COPIES for kind in ("Self", "Cross")]
    is_cross = (source.known_class("self", "transformers.", known) or "").endswith("CrossAttention")
    source.check_all_read("output.LayerNorm.")
    # A RoFormer's block has BERT's arrays and no others, but its encoder has the angles.
    if prefix.partition("layer.")[0] + "embed_positions.weight" in source.arrays:
        raise ValueError("source: has 'embed_positions.weight', so it is a RoFormer, not a BERT")
    if source.setting("self.is_decoder") and source.setting("self.is_causal") is None:
        raise ValueError("source: is a decoder's block that does not tell whether it is causal")
    arguments["heads"] = source.heads(heads, "self.num_attention_heads")
    causal = source.setting("self.is_causal") and source.setting("self.config.is_causal", True)
    return arguments, Conventions(causal=bool(causal) and not is_cross, needs_memory=is_cross)


def _gpt2_scale(source: _Source) -> float | None:
    scale: float | None = None if source.setting("scale_attn_weights", True) else 1.0
    if source.setting("scale_attn_by_inverse_layer_idx"):
        scale = (scale or source.setting("head_dim") ** -0.5) / (source.setting("layer_idx") + 1)
    return scale


def load_gpt2(model: Any, heads: int | None, prefix: str) -> Loaded:
    """Read GPT-2's fused projection and its output projection, whose weights are [in, out]."""
    source = _Source(model, prefix)
    # A cross-attention block projects its queries apart.
    is_cross = source.optional("q_attn.weight") is not None
    fused = "kv" if is_cross else "qkv"
    arguments = {
        "w_q": source.optional("q_attn.weight"),
        "b_q": source.optional("q_attn.bias"),
        **_split("w", source.matrix("c_attn.weight"), fused),
        **_split("b", source.optional("c_attn.bias"), fused),
        "w_o": source.matrix("c_proj.weight"),
        "b_o": source.optional("c_proj.bias"),
    }
    source.known_class("", "transformers.", [f"{copy}Attention" for copy in GPT2_COPIES])
    for name in ("c_attn", "c_proj", "q_attn") if is_cross else ("c_attn", "c_proj"):
        source.known_class(name, "transformers.", ["Conv1D"])
    source.check_all_read("bias", "masked_bias")  # older checkpoints hold the causal mask
    arguments["heads"] = source.heads(heads, "num_heads")
    return arguments, Conventions(
        causal=not is_cross and bool(source.setting("config.is_causal", True)),
        scale=_gpt2_scale(source),
        needs_memory=is_cross,
    )
