"""Runs Xenova/all-MiniLM-L6-v2 in ONNX Runtime with and without softlane, and prints the times."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import softlane
import softlane.onnx

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))

from clock import best_of_rounds

MODEL = "Xenova/all-MiniLM-L6-v2"
SIZES = [(1, 16), (1, 128), (8, 128), (1, 512)]  # batch, tokens
ROUNDS = 9
TOLERANCE = 1e-4
TEXTS = [
    "The ferry left the harbour before dawn, and the gulls followed it out to sea. ",
    "A compiler turns loops into instructions that work on eight numbers at once. ",
    "Bread needs flour, water, salt and more patience than most people have. ",
]

Feeds = dict[str, NDArray[np.int64]]


def load_model() -> onnx.ModelProto:
    return onnx.load(hf_hub_download(MODEL, "onnx/model.onnx"))


def tokenize(batch: int, tokens: int) -> Feeds:
    """The first text fills its row; each later one is shorter, and padded."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding(length=tokens)
    rows = []
    for row in range(batch):
        tokenizer.enable_truncation(tokens - row * tokens // (2 * batch))
        rows.append(tokenizer.encode(TEXTS[row % len(TEXTS)] * 50))
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def start(model: onnx.ModelProto, threads: int, profile: Path | None = None) -> Any:
    options = softlane.onnx.session_options()
    options.intra_op_num_threads = threads
    # Sessions take turns, so one's idle threads must not spin while the other runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def best_seconds(sessions: list[Any], feeds: Feeds) -> list[float]:
    rounds = ROUNDS * max(1, 256 // feeds["input_ids"].size)
    return best_of_rounds([partial(session.run, None, feeds) for session in sessions], rounds)


def attention_share(rewritten: onnx.ModelProto, feeds: Feeds, threads: int) -> float:
    """Of the time that the rewritten model spends in its nodes, by the runtime's profiler."""
    with tempfile.TemporaryDirectory() as folder:
        session = start(rewritten, threads, Path(folder, "profile"))
        for _ in range(3):
            session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_text())
    best: dict[tuple[str, str], int] = {}
    for event in events:
        if event["name"].endswith("_kernel_time"):
            node = (event["args"]["op_name"], event["name"])
            best[node] = min(best.get(node, event["dur"]), event["dur"])
    return sum(us for (op, _), us in best.items() if op == "FusedAttention") / sum(best.values())


def main() -> None:
    original = load_model()
    rewritten, _ = softlane.onnx.rewrite(original)
    print(f"{softlane.cpu_name()} ({softlane.isa()}), ONNX Runtime {onnxruntime.__version__}.\n")
    print(
        "| batch x tokens | threads | ONNX Runtime ms | with softlane ms | speed-up "
        "| attention's share before | after | largest difference |\n" + "| --- " * 8 + "|"
    )
    for threads in (1, 2):
        sessions = [start(original, threads), start(rewritten, threads)]
        for batch, tokens in SIZES:
            feeds = tokenize(batch, tokens)
            theirs, ours = (session.run(None, feeds)[0] for session in sessions)
            difference = np.abs(theirs - ours).max()
            if not difference <= TOLERANCE:
                raise SystemExit(f"the hidden states differ by {difference}")
            before, after = best_seconds(sessions, feeds)
            share = attention_share(rewritten, feeds, threads)
            share_before = 1 - after * (1 - share) / before  # the other nodes take as long
            print(
                f"| {batch} x {tokens} | {threads} | {before * 1e3:.2f} | {after * 1e3:.2f} "
                f"| {before / after:.2f}x | {share_before:.0%} | {share:.0%} | {difference:.0e} |"
            )


if __name__ == "__main__":
    main()
