"""The comparison as a picture: how many times softlane's time each peer takes."""

import textwrap
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from .results import TITLES, Results, best, ours
from .targets import speedup_target

MARKERS = {"pytorch": "o", "onnxruntime": "s", "openvino": "D", "ggml": "^", "onednn": "v"}


def draw(results: Results, path: Path) -> None:
    names = list(results.on(results.thread_counts[0]))
    figure = Figure(figsize=(11, 2.2 + 0.24 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(results.thread_counts), sharex=True, sharey=True, squeeze=False)
    for panel, threads in zip(panels[0], results.thread_counts, strict=True):
        timings = list(results.on(threads).values())
        rows = range(len(timings))
        panel.axvline(1, color="black", linewidth=1.2, label="softlane")
        aims = [speedup_target(timing) or float("nan") for timing in timings]
        panel.plot(aims, rows, "|", color="grey", markersize=12, label="target")
        for peer in results.peers:
            ratios = [(best(timing, peer) or float("nan")) / ours(timing) for timing in timings]
            panel.plot(ratios, rows, MARKERS[peer], markersize=5, alpha=0.85, label=TITLES[peer])
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.set_yticks(rows, names)
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.grid(color="0.92")
        panel.set_title(f"{threads} thread{'s' if threads > 1 else ''}")
        panel.set_xlabel("the peer's time over softlane's (right of the line, softlane wins)")
    figure.legend(*panels[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.suptitle(textwrap.fill(results.caption(), 130), fontsize=10, parse_math=False)
    figure.savefig(path, dpi=100)
