#!/usr/bin/env python3
"""Build llama.cpp, and time llama-bench with and without the plug-in against the cache's depth.

It prints a table for the deepest cache and plots the first model. Times are kept in a file, and a
later run adds only what that file lacks.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

import gguf_models
from matplotlib.figure import Figure

HERE = Path(__file__).resolve().parent
# The tokens that one call of the model takes, and what to call that.
WORK = {256: "prefill", 8: "8 tokens at a time", 1: "decode"}
PREFILL, FEW_TOKENS = ["-p", "256", "-n", "0"], ["-p", "8", "-n", "8"]

# Tokens a second by "model cache depth tokens side".
Speeds = dict[str, float]


def parse_options() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    peers = Path(os.environ.get("SOFTLANE_PEERS", cache / "softlane/peers"))
    names = ["smollm2", *gguf_models.SHAPES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", type=Path, help="the path of libggml-softlane.so")
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--caches", nargs="+", default=["f16", "q8_0"])
    parser.add_argument("--depths", nargs="+", type=int, default=[0, 2048, 8192])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--results", type=Path, default=Path("llama-cpp.json"))
    parser.add_argument("--plot", type=Path, default=Path("llama-cpp.png"))
    parser.add_argument("--folder", type=Path, default=peers / "ggml", help="keeps the build")
    parser.add_argument("--llama-bench", type=Path, help="one built from that folder's source")
    parser.add_argument("--real-fill", action="store_true", help="run the model to fill the cache")
    return parser.parse_args()


def build(options: argparse.Namespace) -> None:
    if options.llama_bench is None:
        subprocess.run([HERE.parent / "build_ggml.sh", options.folder, "llama-bench"], check=True)
        options.llama_bench = options.folder / "build/bin/llama-bench"
    includes = [f"-I{options.folder}/source/{path}" for path in ("include", "ggml/include")]
    compile_library = [os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-shared", "-fPIC"]
    files = [str(HERE / "quick_fill.cpp"), "-o", str(options.folder / "quick_fill.so")]
    subprocess.run(compile_library + includes + files, check=True)


def model_path(folder: Path, name: str) -> Path:
    if name == "smollm2":
        return gguf_models.smollm2(folder / "source", folder / "models", "q8_0")
    return gguf_models.with_random_weights(folder / "source", folder / "models", name)


def llama_bench(options: argparse.Namespace, arguments: list[str], depth: int, side: str) -> Any:
    variables = {k: v for k, v in os.environ.items() if k != "GGML_BACKEND_PATH"}
    if not options.real_fill:
        variables |= {"LD_PRELOAD": f"{options.folder}/quick_fill.so", "FILL_DEPTH": str(depth)}
    if side == "softlane":
        variables["GGML_BACKEND_PATH"] = str(options.plugin.resolve())
    flash = {"softlane": "auto", "on": "on", "off": "off"}[side]
    command = [options.llama_bench, *arguments, "-d", str(depth), "-fa", flash, "-o", "json"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"llama-bench failed:\n{done.stderr}")
    tests = json.loads(done.stdout)
    if ("softlane" in tests[0]["backends"]) != (side == "softlane"):
        raise SystemExit(f"llama-bench had the backends {tests[0]['backends']}:\n{done.stderr}")
    return tests


def measure(options: argparse.Namespace, name: str, cache: str, depth: int) -> Speeds:
    common = ["-m", str(model_path(options.folder, name)), "-t", str(options.threads)]
    common += ["-ctk", cache, "-ctv", cache]
    # Without flash attention, llama.cpp refuses quantised values.
    is_float = cache in ("f32", "f16", "bf16")
    sides = ["on", "softlane", "off"] if is_float else ["on", "softlane"]
    # One process can be 15% faster than the next, which is more than the sides differ at depth 0.
    rounds = 3 if depth == 0 else 1
    samples: dict[str, list[float]] = defaultdict(list)
    for _, plan, side in itertools.product(range(rounds), (PREFILL, FEW_TOKENS), sides):
        # Stock's prefill on a deep quantised cache lasts long enough by itself.
        is_slow = side != "softlane" and not is_float
        repeats = 7 if plan is FEW_TOKENS else 1 if is_slow or depth == 0 else 3
        for test in llama_bench(options, [*common, *plan, "-r", str(repeats)], depth, side):
            samples[f"{name} {cache} {depth} {test['n_prompt'] or 1} {side}"] += test["samples_ts"]
    return {key: statistics.median(values) for key, values in samples.items()}


def pair(speeds: Speeds, name: str, cache: str, depth: int, tokens: int) -> tuple[float, float]:
    """Stock's speed, at the better of `-fa on` and `-fa off`, and softlane's."""
    case = f"{name} {cache} {depth} {tokens}"
    return max(speeds[f"{case} on"], speeds.get(f"{case} off", 0)), speeds[f"{case} softlane"]


def print_table(options: argparse.Namespace, speeds: Speeds) -> None:
    """Attention's share is the part of a token's time that is not there at the least depth."""
    low, high = min(options.depths), max(options.depths)
    print(
        f"| model | cache | work | stock | softlane | gain at {high} | attention's share |", end=""
    )
    print(f" gain at {low} |\n" + "| --- " * 8 + "|")
    for name, cache, tokens in itertools.product(options.models, options.caches, WORK):
        stock, ours = pair(speeds, name, cache, high, tokens)
        shallow = pair(speeds, name, cache, low, tokens)
        shares = " to ".join(f"{1 - speed / max(shallow):.0%}" for speed in (stock, ours))
        cells = f"{stock:.1f} | {ours:.1f} | {ours / stock:.2f} | {shares}"
        print(f"| {name} | {cache} | {WORK[tokens]} | {cells} | {shallow[1] / shallow[0]:.2f} |")


def plot(options: argparse.Namespace, speeds: Speeds) -> None:
    name, depths = options.models[0], sorted(options.depths)
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for panel, tokens in zip(figure.subplots(1, len(WORK)), WORK, strict=True):
        for cache, style in zip(options.caches, itertools.cycle(["-", "--", ":"])):
            pairs = [pair(speeds, name, cache, depth, tokens) for depth in depths]
            for side, label, colour in ((1, "with softlane", "tab:blue"), (0, "stock", "0.45")):
                line = [both[side] for both in pairs]
                panel.plot(depths, line, f"o{style}", color=colour, label=f"{label}, {cache} cache")
        panel.set(title=WORK[tokens], xlabel="tokens in the cache", xticks=depths, ylim=(0, None))
        panel.grid(color="0.92")
    figure.axes[0].set_ylabel("tokens a second")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    title = "SmolLM2-135M" if name == "smollm2" else f"two layers of {name}"
    figure.suptitle(f"llama-bench: {title}, q8_0 weights, {options.threads} threads")
    figure.savefig(options.plot, dpi=100)


def main() -> None:
    options = parse_options()
    options.folder = options.folder.resolve()
    build(options)
    speeds: Speeds = json.loads(options.results.read_text()) if options.results.exists() else {}
    for name, cache, depth in itertools.product(options.models, options.caches, options.depths):
        if f"{name} {cache} {depth} 1 softlane" not in speeds:
            speeds |= measure(options, name, cache, depth)
            options.results.write_text(json.dumps(speeds, indent=1))
    print_table(options, speeds)
    plot(options, speeds)


if __name__ == "__main__":
    main()
