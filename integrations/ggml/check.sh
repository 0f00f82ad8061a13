#!/bin/sh
# Builds the plug-in and ggml, and tests them together.
# usage: check.sh [BUILD_DIR [PYTEST_OPTION...]]    BUILD_DIR has SOFTLANE_BUILD_PYTHON on.
# The python3 on PATH needs pytest, torch, transformers and sentencepiece. SOFTLANE_PEERS names the
# folder that keeps llama.cpp and the model. `--llama PREFIX` names an installed llama.cpp for the
# tests with a model, and `--full` runs everything at full size.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "${1:-$root/build/release}" && pwd)
[ $# -eq 0 ] || shift
peers=${SOFTLANE_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/softlane/peers}

"$root/integrations/ggml/build_ggml.sh" "$peers/ggml"
"$root/integrations/ggml/fetch_llama.sh" 0.3.23 "$peers/oldest-llama.cpp"
cmake --build "$build" --target softlane_ggml softlane_ggml_static softlane_python softlane_shared \
  softlane_cli --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"
PYTHONPATH=$build/python python3 -m pytest "$root/integrations/ggml/tests" \
  --build="$build" --peers="$peers" "$@"
