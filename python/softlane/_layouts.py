"""Turns other libraries' attention weights into the arguments of `MultiHeadAttention`."""

from collections.abc import Mapping
from typing import Any

from softlane._types import Array


class _Weights:
    """The arrays below a prefix, in a module or in a mapping."""

    def __init__(self, source: Any, prefix: str = "") -> None:
        if not isinstance(source, Mapping) and not hasattr(source, "state_dict"):
            raise TypeError(
                "source: must be a PyTorch module or a mapping of names to arrays, "
                f"but is a {type(source).__name__}"
            )
        self._source = source
        self._arrays = source if isinstance(source, Mapping) else source.state_dict()
        self._prefix = prefix.removesuffix(".") + "." if prefix else ""

    def optional(self, name: str) -> Array | None:
        array = self._arrays.get(self._prefix + name)
        return array.detach() if array is not None and hasattr(array, "detach") else array

    def matrix(self, name: str) -> Array:
        array = self.optional(name)
        if array is None:
            elsewhere = [key.removesuffix(name) for key in self._arrays if key.endswith(name)]
            hint = f"; try prefix={elsewhere[0].removesuffix('.')!r}" if elsewhere else ""
            raise ValueError(f"source: has no {self._prefix + name!r}{hint}")
        if getattr(array, "ndim", None) != 2:
            raise ValueError(f"source: {self._prefix + name!r} is not an array with 2 axes")
        return array

    def setting(self, path: str, default: Any = None) -> Any:
        """Return an attribute of the module below the prefix; a mapping has none."""
        found = self._source
        for name in (self._prefix + path).split("."):
            found = getattr(found, name, None)
        return default if found is None else found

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


def torch_arguments(source: Any, heads: int | None) -> dict[str, Any]:
    """Read torch.nn.MultiheadAttention, whose weights are [out, in]."""
    weights = _Weights(source)
    if weights.optional("bias_k") is not None or weights.setting("add_zero_attn"):
        raise ValueError("source: add_bias_kv and add_zero_attn are not supported")
    if weights.optional("q_proj_weight") is None:
        projections = _split("w", weights.matrix("in_proj_weight").T, "qkv")
    else:
        projections = {f"w_{part}": weights.matrix(f"{part}_proj_weight").T for part in "qkv"}
    return {
        **projections,
        **_split("b", weights.optional("in_proj_bias"), "qkv"),
        "w_o": weights.matrix("out_proj.weight").T,
        "b_o": weights.optional("out_proj.bias"),
        "heads": weights.heads(heads, "num_heads"),
    }


def bert_arguments(source: Any, heads: int | None, prefix: str) -> dict[str, Any]:
    """Read BERT's four linear layers, whose weights are [out, in]."""
    weights = _Weights(source, prefix)
    if weights.optional("self.distance_embedding.weight") is not None:
        raise ValueError("source: relative position embeddings are not supported")
    arguments: dict[str, Any] = {}
    names = {"q": "self.query", "k": "self.key", "v": "self.value", "o": "output.dense"}
    for part, name in names.items():
        arguments[f"w_{part}"] = weights.matrix(f"{name}.weight").T
        arguments[f"b_{part}"] = weights.optional(f"{name}.bias")
    return {**arguments, "heads": weights.heads(heads, "self.num_attention_heads")}


def gpt2_arguments(source: Any, heads: int | None, prefix: str) -> dict[str, Any]:
    """Read GPT-2's fused projection and its output projection, whose weights are [in, out]."""
    weights = _Weights(source, prefix)
    if weights.setting("scale_attn_by_inverse_layer_idx") or not weights.setting(
        "scale_attn_weights", default=True
    ):
        raise ValueError(
            "source: does not scale its scores by 1 / sqrt(head_dim); "
            "load its state_dict(), and pass scale= to each call"
        )
    # A cross-attention block projects its queries apart.
    is_cross = weights.optional("q_attn.weight") is not None
    fused = "kv" if is_cross else "qkv"
    return {
        "w_q": weights.optional("q_attn.weight"),
        "b_q": weights.optional("q_attn.bias"),
        **_split("w", weights.matrix("c_attn.weight"), fused),
        **_split("b", weights.optional("c_attn.bias"), fused),
        "w_o": weights.matrix("c_proj.weight"),
        "b_o": weights.optional("c_proj.bias"),
        "heads": weights.heads(heads, "num_heads"),
    }
