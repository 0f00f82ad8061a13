#!/bin/sh
# Builds ggml and the example, and checks softlane's node against ggml_flash_attn_ext.
# usage: check.sh [BUILD_DIR]    An existing CMake build saves compiling the kernels again.
# PYTHON names an interpreter with pip, and SOFTLANE_PEERS the folder that keeps ggml.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
build=${1:-$root/build/integrations}
ggml=${SOFTLANE_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/softlane/peers}/ggml

"$root/integrations/ggml/build_ggml.sh" "$ggml"
CMAKE_PREFIX_PATH=$ggml cmake -S "$root" -B "$build" -DSOFTLANE_BUILD_GGML_EXAMPLE=ON >/dev/null
cmake --build "$build" --target ggml_example \
  --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"
"$build/integrations/ggml/ggml_example"
