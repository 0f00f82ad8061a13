"""Attention over a context that no one process holds, on torch.distributed with gloo.

Each rank attends to its own part of the keys. The ranks then exchange their outputs and
log-sum-exps, whose size does not grow with the context, and `softlane.merge` joins them.

    python examples/context_parallel.py                      two processes on this machine
    torchrun --nnodes ... examples/context_parallel.py       any number, on any machines
"""

import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor
from torch.multiprocessing.spawn import spawn

import softlane

QUERIES, KEYS = 16, 4096


def gather(part: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(part) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, part)
    return parts


def context_parallel_attention(q: Tensor, k: Tensor, v: Tensor, query_offset: int) -> Tensor:
    """Return causal attention over all ranks' keys.

    `query_offset` is the first query's position, counted from this rank's first key.
    """
    out, lse = softlane.attention(q, k, v, causal=True, query_offsets=query_offset, return_lse=True)
    merged: Tensor = softlane.merge(gather(out), gather(lse))
    return merged


def run_rank() -> None:
    # Every rank makes the whole context here only so that it can check the result.
    torch.manual_seed(0)
    q = torch.randn(8, QUERIES, 64)
    k, v = torch.randn(2, 2, KEYS, 64)

    rank, ranks = dist.get_rank(), dist.get_world_size()
    mine = slice(KEYS * rank // ranks, KEYS * (rank + 1) // ranks)
    out = context_parallel_attention(q, k[:, mine], v[:, mine], KEYS - QUERIES - mine.start)

    error = (out - softlane.attention(q, k, v, causal=True, isa="reference")).abs().max()
    report = f"rank {rank} held keys {mine.start} to {mine.stop - 1}; largest error {error:.1e}\n"
    print(report, end="", flush=True)
    dist.destroy_process_group()
    if not error < 1e-6:
        raise SystemExit("the merged result is wrong")


def run_local_rank(rank: int, meeting_file: Path) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // 2))
    dist.init_process_group("gloo", meeting_file.as_uri(), rank=rank, world_size=2)
    run_rank()


if __name__ == "__main__":
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        run_rank()
    else:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        with tempfile.TemporaryDirectory() as folder:
            spawn(run_local_rank, (Path(folder, "meeting"),), nprocs=2)
