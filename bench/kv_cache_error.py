"""How far each storage type of the KV cache moves a result from float32's.

    python bench/kv_cache_error.py [DTYPE ...] [--text FILE]

It needs PyTorch and transformers, and downloads SmolLM2-135M-Instruct. Every layer's attention goes
through a real cache. The default text is the GNU GPL 3, where Debian and Ubuntu keep it.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers

import softlane

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 768
DTYPES = ["float16", "bfloat16", "int8", "q8_0", "float8_e4m3fn", "float8_e5m2"]
DTYPES += ["q5_1", "q5_0", "q4_1", "iq4_nl", "q4_0"]


def attend(dtype: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    cache = softlane.KVCache(k.shape[-3], k.shape[-1], dtype)
    cache.append(k, v)
    out: torch.Tensor = cache.attend(q)
    return out


class Model:
    def __init__(self, text: str) -> None:
        self._dtype = "float32"
        transformers.AttentionInterface.register("cached", self._attention)
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            MODEL, dtype=torch.float32, attn_implementation="cached"
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        self._tokens = tokenizer(text, return_tensors="pt").input_ids[:, :TOKENS]
        if self._tokens.shape[1] < TOKENS:
            raise SystemExit(f"--text: has only {self._tokens.shape[1]} of {TOKENS} tokens")
        self._exact = self._log_probabilities("float32")

    def divergence(self, dtype: str) -> float:
        """Return the mean KL divergence of the next token's distribution from float32's."""
        pairs = zip(self._exact, self._log_probabilities(dtype), strict=True)
        return float(np.mean([(p.exp() * (p - q)).sum() for p, q in pairs]))

    def _log_probabilities(self, dtype: str) -> torch.Tensor:
        self._dtype = dtype
        with torch.no_grad():
            logits: torch.Tensor = self._model(self._tokens, use_cache=False).logits[0]
        return logits.log_softmax(-1, torch.float64)

    def _attention(
        self,
        _: object,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        *__: object,
        **___: object,
    ) -> tuple[torch.Tensor, None]:
        return attend(self._dtype, q, k, v).transpose(1, 2), None


def normal_error(dtype: str, offset: float) -> float:
    """Return the relative RMS error on normal data, with `offset` added to 4 key channels."""
    q, k, v = torch.randn(3, 4, TOKENS, 128, generator=torch.Generator().manual_seed(0))
    k[..., 60:64] += offset
    exact = attend("float32", q, k, v)
    return float((attend(dtype, q, k, v) - exact).norm() / exact.norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="*", default=DTYPES, metavar="DTYPE")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    options = parser.parse_args()
    model = Model(" ".join(options.text.read_text(encoding="utf-8").split()))
    print("| type | KL | normal | offset |\n| --- | --- | --- | --- |")
    for dtype in options.dtypes:
        errors = " | ".join(f"{normal_error(dtype, offset):.2%}" for offset in (0, 100))
        print(f"| {dtype} | {model.divergence(dtype):.1e} | {errors} |", flush=True)


if __name__ == "__main__":
    main()
