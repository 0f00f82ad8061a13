"""`softlane llama`, which runs a program with the llama.cpp plug-in loaded."""

import argparse
import mmap
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from softlane import _core

PLUGIN = Path(_core.__file__).with_name("libggml-softlane.so")
_STATIC_ADVICE = "A static llama.cpp needs softlane's patch: see docs/llama-cpp.md"


def add_to(commands: Any) -> None:
    text = "run llama.cpp, or a program that uses it, with softlane's attention"
    parser = commands.add_parser("llama", help=text, description=text)
    parser.add_argument("--path", action="store_true", help="print the plug-in's path instead")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- PROGRAM ...")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if options.path == bool(command):
        raise ValueError("give --path or a program, as in: softlane llama -- llama-cli -m x.gguf")
    if not PLUGIN.exists():
        raise OSError(f"{PLUGIN} is missing; on Linux, build the target softlane_ggml")
    if options.path:
        print(PLUGIN)
        return
    program = shutil.which(command[0])
    if program is None:
        raise OSError(f"{command[0]}: no such program")
    if _holds_its_own_ggml(program):
        raise OSError(f"cannot load into {command[0]}, which has ggml built in. {_STATIC_ADVICE}")

    with tempfile.TemporaryDirectory(prefix="softlane-") as folder:
        waiting = Path(folder, "waiting")  # the plug-in removes it once it is at work
        waiting.mkdir()
        preload = f"{_preloadable(Path(folder))} {os.environ.get('LD_PRELOAD', '')}".strip()
        variables = {"LD_PRELOAD": preload, "SOFTLANE_LLAMA_WAITING": str(waiting)}
        status = _wait_for(subprocess.Popen(command, env=os.environ | variables, close_fds=False))
        if waiting.exists():
            print(
                "softlane: the plug-in did not run: the program made no CPU backend with a shared "
                f"ggml that it knows. {_STATIC_ADVICE}",
                file=sys.stderr,
            )
    sys.exit(status if status >= 0 else 128 - status)


def _holds_its_own_ggml(program: str) -> bool:
    """Whether it is a binary with the strings of ggml's loader and ops, and not of the patch."""
    if not os.access(program, os.R_OK):
        return False
    with open(program, "rb") as file:
        if file.read(4) != b"\x7fELF":
            return False
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            has_ggml = data.find(b"GGML_BACKEND_PATH\0") >= 0 and data.find(b"SOFT_MAX_BACK") >= 0
            return has_ggml and data.find(b"SOFTLANE_LLAMA_WAITING") < 0


def _preloadable(folder: Path) -> Path:
    """LD_PRELOAD splits at spaces and colons, and has no way to quote them."""
    if not set(" :") & set(str(PLUGIN)):
        return PLUGIN
    link = folder / PLUGIN.name
    link.symlink_to(PLUGIN)
    return link


def _wait_for(child: "subprocess.Popen[bytes]") -> int:
    def forward(number: int, _frame: object) -> None:
        # A terminal has sent these to the child too, and a second Ctrl+C makes llama.cpp quit.
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            child.send_signal(number)

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, forward)
    return child.wait()


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
