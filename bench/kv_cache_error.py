"""How far each storage type of the KV cache moves attention's output, on distilgpt2's tensors."""

from pathlib import Path

import numpy as np

import softlane

SAMPLE = Path(__file__).resolve().parents[1] / "examples" / "distilgpt2"


def main() -> None:
    q, k, v = (np.load(SAMPLE / f"{name}.npy").astype(np.float32) for name in "qkv")
    exact = softlane.attention(
        *(x.astype(np.float64) for x in (q, k, v)), causal=True, isa="reference"
    )
    print("| storage | RMS error / RMS output | largest error / largest value |")
    print("| --- | --- | --- |")
    for dtype in ("float32", "float16", "bfloat16", "int8"):
        cache = softlane.KVCache(k.shape[-3], k.shape[-1], dtype)
        cache.append(k, v)
        error = cache.attend(q, causal=True) - exact
        rms = np.linalg.norm(error) / np.linalg.norm(exact)
        print(f"| {dtype} | {rms:.1e} | {np.abs(error).max() / np.abs(v).max():.1e} |")


if __name__ == "__main__":
    main()
