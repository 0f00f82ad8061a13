"""The GGUF models that the plug-in is tested and timed on."""

import importlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_VOCABULARY = 1024  # small, so that the output layer does not outweigh two layers
_LAYERS = 2


@dataclass(frozen=True)
class Shape:
    architecture: str
    settings: dict[str, int]
    # Sizes run from the innermost axis out, as llama.cpp lists them.
    layer: dict[str, tuple[int, ...]]


def _dense_layer(width: int, hidden: int) -> dict[str, tuple[int, ...]]:
    return {
        "ffn_norm.weight": (width,),
        "ffn_gate.weight": (width, hidden),
        "ffn_up.weight": (width, hidden),
        "ffn_down.weight": (hidden, width),
    }


def _attention(heads: int, kv_heads: int, key: int, value: int) -> dict[str, int]:
    return {
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": key,
        "attention.value_length": value,
    }


SHAPES = {
    "qwen3-4b": Shape(
        "qwen3",
        {"embedding_length": 2560, "feed_forward_length": 9728} | _attention(32, 8, 128, 128),
        {
            "attn_q.weight": (2560, 4096),
            "attn_k.weight": (2560, 1024),
            "attn_v.weight": (2560, 1024),
            "attn_q_norm.weight": (128,),
            "attn_k_norm.weight": (128,),
            "attn_output.weight": (4096, 2560),
        }
        | _dense_layer(2560, 9728),
    ),
    # One layer has a window, and the other none. It has only the 4 experts that a token uses.
    "gpt-oss": Shape(
        "gpt-oss",
        {
            "embedding_length": 2880,
            "feed_forward_length": 2880,
            "expert_feed_forward_length": 2880,
            "expert_count": 4,
            "expert_used_count": 4,
            "attention.sliding_window": 128,
        }
        | _attention(64, 8, 64, 64),
        {
            "attn_q.weight": (2880, 4096),
            "attn_k.weight": (2880, 512),
            "attn_v.weight": (2880, 512),
            "attn_sinks.weight": (64,),
            "attn_output.weight": (4096, 2880),
            "attn_output.bias": (2880,),
            "post_attention_norm.weight": (2880,),
            "ffn_gate_inp.weight": (2880, 4),
            "ffn_gate_inp.bias": (4,),
        }
        | {f"ffn_{name}_exps.weight": (2880, 2880, 4) for name in ("gate", "up", "down")}
        | {f"ffn_{name}_exps.bias": (2880, 4) for name in ("gate", "up", "down")},
    ),
    # The first layer of DeepSeek-V2-Lite, twice.
    "mla": Shape(
        "deepseek2",
        {
            "embedding_length": 2048,
            "feed_forward_length": 10944,
            "leading_dense_block_count": _LAYERS,
            "expert_feed_forward_length": 1408,
            "expert_shared_count": 2,
            "rope.dimension_count": 64,
            "attention.q_lora_rank": 0,
            "attention.kv_lora_rank": 512,
            "attention.key_length_mla": 192,
            "attention.value_length_mla": 128,
        }
        | _attention(16, 1, 576, 512),
        {
            "attn_q.weight": (2048, 16 * 192),
            "attn_kv_a_mqa.weight": (2048, 576),
            "attn_kv_a_norm.weight": (512,),
            "attn_k_b.weight": (128, 512, 16),
            "attn_v_b.weight": (512, 128, 16),
            "attn_output.weight": (16 * 128, 2048),
        }
        | _dense_layer(2048, 10944),
    ),
}


def smollm2(source: Path, folder: Path, weights: str) -> Path:
    """SmolLM2-135M-Instruct, converted by the llama.cpp in `source`."""
    path = folder / f"smollm2-{weights}.gguf"
    if not path.exists():
        from huggingface_hub import snapshot_download

        model = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        convert = [sys.executable, f"{source}/convert_hf_to_gguf.py", model, "--outtype", weights]
        subprocess.run([*convert, "--outfile", partial], check=True)
        partial.rename(path)
    return path


def with_random_weights(source: Path, folder: Path, name: str) -> Path:
    """Two layers of one of SHAPES, with q8_0 weights."""
    path = folder / f"{name}.gguf"
    if not path.exists():
        sys.path.insert(0, str(source / "gguf-py"))
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        _write(importlib.import_module("gguf"), SHAPES[name], partial)
        partial.rename(path)
    return path


def _write(gguf: Any, shape: Shape, path: Path) -> None:
    writer = gguf.GGUFWriter(path, shape.architecture)
    sizes = {"block_count": _LAYERS, "context_length": 1 << 17, "vocab_size": _VOCABULARY}
    for key, value in (sizes | shape.settings).items():
        writer.add_uint32(f"{shape.architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")

    width = shape.settings["embedding_length"]
    tensors = {
        "token_embd.weight": (width, _VOCABULARY),
        "output.weight": (width, _VOCABULARY),
        "output_norm.weight": (width,),
    }
    for layer in range(_LAYERS):
        for key, axes in ({"attn_norm.weight": (width,)} | shape.layer).items():
            tensors[f"blk.{layer}.{key}"] = axes
    random = np.random.default_rng(0)
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    for key, axes in tensors.items():
        if len(axes) == 1 or key.endswith("bias"):
            writer.add_tensor(key, np.full(axes[::-1], key.endswith("weight"), np.float32))
        else:
            values = random.standard_normal(axes[::-1], np.float32) / axes[0] ** 0.5
            writer.add_tensor(key, gguf.quantize(values, q8_0), raw_dtype=q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
