import os
import re
import subprocess
import sys
from pathlib import Path

from softlane._command.llama import PLUGIN

HERE = Path(__file__).resolve().parent
LAUNCHER = [sys.executable, "-m", "softlane", "llama"]
BY_VARIABLE = {"GGML_BACKEND_PATH": str(PLUGIN)}
COMPILER = [
    *os.environ.get("CMAKE_CXX_COMPILER_LAUNCHER", "").split(),
    os.environ.get("CXX", "c++"),
]


def environment(variables=()):
    # Threads that spin at ggml's barriers make no progress while other tests hold the cores.
    return os.environ | {"SOFTLANE_VERBOSE": "1", "OMP_WAIT_POLICY": "passive"} | dict(variables)


def run(command, variables=(), status=0):
    done = subprocess.run(
        command, env=environment(variables), capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == status, done.stdout[-5000:] + done.stderr[-5000:]
    return done


def compile_program(source, program, prefix, libraries, *flags):
    compiled = f"{program}.o"
    run(
        [*COMPILER, "-std=c++20", "-w", f"-I{prefix}/include", *flags, "-c", source, "-o", compiled]
    )
    links = [f"-l{name}" for name in [*libraries, "ggml-base"]]
    run(
        [
            COMPILER[-1],
            compiled,
            f"-L{prefix}/lib",
            f"-Wl,-rpath,{prefix}/lib",
            *links,
            "-o",
            program,
        ]
    )
    return program


def counts(stderr, op="FLASH_ATTN_EXT"):
    """The nodes that the plug-in took and left."""
    summary = re.search(rf"softlane: {op}: took (\d+) nodes, left (\d+)", stderr)
    assert summary, stderr[-5000:]
    return int(summary[1]), int(summary[2])
