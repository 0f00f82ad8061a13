"""Captures Q, K, V and PyTorch's attention output from one layer of distilgpt2.

Needs torch, transformers and numpy, and downloads the model from the Hugging Face hub.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "distilbert/distilgpt2"
SENTENCE = (
    "When the old lighthouse keeper rowed out to the island, the gulls followed his boat, "
    "because the old lighthouse keeper always shared his bread with the gulls."
)


def capture(layer: int, folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModel.from_pretrained(MODEL, attn_implementation="sdpa").eval()
    attention = model.h[layer].attn
    ids = tokenizer(SENTENCE, return_tensors="pt").input_ids

    # Attention runs between the layer's two projections, so their hooks see all of it.
    seen: dict[str, torch.Tensor] = {}
    attention.c_attn.register_forward_hook(lambda _, __, output: seen.update(qkv=output))
    attention.c_proj.register_forward_pre_hook(lambda _, inputs: seen.update(out=inputs[0]))
    with torch.inference_mode():
        model(ids)

    tensors = [*seen["qkv"][0].chunk(3, dim=-1), seen["out"][0]]
    for name, tensor in zip(["q", "k", "v", "pytorch_out"], tensors, strict=True):
        by_head = tensor.unflatten(-1, (model.config.n_head, -1)).transpose(0, 1)
        np.save(folder / f"{name}.npy", by_head.contiguous().numpy())
    labels = [str(tokenizer.decode(token)).strip() for token in ids[0].tolist()]
    (folder / "tokens.txt").write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")
    print(f"layer {layer}, {len(labels)} tokens, PyTorch {torch.__version__}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layer", type=int, default=0, choices=range(6))
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    capture(arguments.layer, arguments.folder)
