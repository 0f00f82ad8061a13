"""Gets the peers and builds softlane. It uses only the standard library, as it runs first."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parents[1]
ROOT = BENCH.parent
TOOLS = ["numpy", "matplotlib", "nanobind", "threadpoolctl"]
PACKAGES = {"pytorch": ["torch"], "onnxruntime": ["onnxruntime", "onnx"], "openvino": ["openvino"]}


def default_peers_dir() -> Path:
    """Outside the checkout, so that several checkouts share the downloads."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SOFTLANE_PEERS") or cache / "softlane" / "peers")


@dataclass(frozen=True)
class Folders:
    build: Path  # softlane's CMake build
    peers: Path  # the venv, ggml and oneDNN

    @property
    def adapters(self) -> Path:
        return self.build / "bench"

    @property
    def python(self) -> Path:
        return self.peers / "venv" / "bin" / "python"

    @property
    def has_onednn(self) -> bool:
        return (self.peers / "onednn" / "include" / "dnnl.hpp").exists()

    def worker_environment(self, library: str) -> dict[str, str]:
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(BENCH), str(self.build / "python")]),
            "SOFTLANE_ADAPTERS": str(self.adapters),
            "SOFTLANE_PEERS": str(self.peers),
            "OPENBLAS_NUM_THREADS": "1",  # NumPy's pool is not used
            "ORT_DISABLE_TELEMETRY": "1",
            # glibc keeps freed memory, so an operator that allocates pays no page faults.
            "MALLOC_MMAP_MAX_": "0",
            "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
        }
        if library == "onednn":  # it needs the C++ library that came with it
            environment["LD_LIBRARY_PATH"] = str(self.peers / "onednn" / "lib")
        return environment


def _run(*command: str | Path, **environment: str) -> None:
    done = subprocess.run(
        command,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise SystemExit(f"{done.stdout}compare: failed: {' '.join(map(str, command))}")


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def make_venv(folders: Folders, peers: list[str]) -> None:
    """Installs or upgrades the peers that are Python packages."""
    python = folders.python
    if not python.exists():
        _run(sys.executable, "-m", "venv", python.parents[1])
    packages = TOOLS + [package for peer in peers for package in PACKAGES.get(peer, [])]
    _say(f"installing {', '.join(packages)}")
    _run(python, "-m", "pip", "install", "--upgrade", *packages)


def build_softlane(folders: Folders, python: Path, targets: list[str]) -> None:
    _say("building softlane")
    options = ["-DSOFTLANE_BUILD_BENCHMARKS=ON", "-DSOFTLANE_BUILD_PYTHON=ON"]
    _run("cmake", "-S", ROOT, "-B", folders.build, f"-DPython_EXECUTABLE={python}", *options)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))
    _run("cmake", "--build", folders.build, "--parallel", jobs, "--target", *targets)


def _build_adapter(folders: Folders, peer: str, *libraries: str) -> None:
    source = BENCH / "comparison" / "native" / f"{peer}_adapter.cpp"
    output, prefix = folders.adapters / f"lib{peer}_adapter.so", folders.peers / peer
    newest = max(path.stat().st_mtime for path in (source, source.with_name("adapter.h"), prefix))
    if output.exists() and output.stat().st_mtime > newest:
        return
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", f"-I{prefix}/include", f"-L{prefix}/lib"]
    links = [f"-Wl,-rpath,{prefix}/lib", *(f"-l{library}" for library in libraries)]
    _run(os.environ.get("CXX", "c++"), *flags, source, "-o", output, *links)


def build_ggml(folders: Folders, python: Path) -> None:
    if not (folders.peers / "ggml" / "VERSION").exists():
        _say("building ggml")
        _run(ROOT / "integrations/ggml/build_ggml.sh", folders.peers / "ggml", PYTHON=str(python))
    _build_adapter(folders, "ggml", "ggml-cpu", "ggml-base")


def install_onednn(folders: Folders) -> None:
    """From conda-forge, whose build uses OpenMP; PyPI's needs Intel's SYCL runtime."""
    prefix = folders.peers / "onednn"
    if not folders.has_onednn:
        conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
        if conda is None:
            return
        _say("installing oneDNN")
        _run(conda, "create", "--yes", "--prefix", prefix, "-c", "conda-forge", "onednn=*=omp*")
    _build_adapter(folders, "onednn", "dnnl")
