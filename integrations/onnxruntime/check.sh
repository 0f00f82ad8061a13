#!/bin/sh
# Builds the custom-op library, and runs its tests: onnx's node tests, the rewriter and a real model.
# usage: check.sh [BUILD_DIR]    An existing CMake build saves compiling the kernels again.
# PYTHON names the interpreter to install the test's packages in; by default it makes a venv.
# ONNX Runtime's headers come from conda-forge, unless SOFTLANE_PEERS/onnxruntime has them.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
build=${1:-$root/build/integrations}
peers=${SOFTLANE_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/softlane/peers}

if [ ! -d "$peers/onnxruntime/include" ]; then
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "$0: needs micromamba or conda, or ONNX Runtime's headers in $peers/onnxruntime/include" >&2
    exit 1
  }
  "$conda" create --quiet --yes --no-deps --prefix "$peers/onnxruntime" -c conda-forge \
    'onnxruntime-cpp=*=*cpu'
fi
if [ -z "${PYTHON:-}" ]; then
  [ -d "$peers/venv" ] || python3 -m venv "$peers/venv"
  PYTHON=$peers/venv/bin/python
fi
"$PYTHON" -m pip install --quiet --disable-pip-version-check \
  numpy nanobind pytest onnx onnxruntime huggingface_hub 'tokenizers<1'

CMAKE_PREFIX_PATH=$peers/onnxruntime cmake -S "$root" -B "$build" -DSOFTLANE_BUILD_PYTHON=ON \
  -DSOFTLANE_BUILD_ONNXRUNTIME=ON -DPython_EXECUTABLE="$(command -v "$PYTHON")" >/dev/null
cmake --build "$build" --target softlane_python softlane_onnxruntime \
  --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"
PYTHONPATH=$(cd "$build" && pwd)/python "$PYTHON" -m pytest -q "$root/integrations/onnxruntime/tests"
