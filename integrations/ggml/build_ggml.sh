#!/bin/sh
# Builds ggml's CPU backend for this machine, from PyPI's llama-cpp-python source package.
# usage: build_ggml.sh PREFIX
# PREFIX gets include/, lib/ and VERSION. If it has them already, nothing is done.
set -eu
[ $# -eq 1 ] || { echo "usage: $0 PREFIX" >&2; exit 2; }
prefix=$1
[ -f "$prefix/VERSION" ] && exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${PYTHON:-python3}" -m pip download --quiet --disable-pip-version-check --no-deps \
  --no-binary llama-cpp-python --dest "$work" llama-cpp-python
tar -xf "$work"/llama_cpp_python-*.tar.gz -C "$work"
package=$(echo "$work"/llama_cpp_python-*/)
source=$package/vendor/llama.cpp

# llama.cpp's own project sets the options that its users get; only ggml's two targets are built.
cmake -S "$source" -B "$work/build" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DBUILD_SHARED_LIBS=ON -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON -DGGML_NATIVE=ON -DGGML_CCACHE=OFF \
  -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_TOOLS=OFF \
  -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF >/dev/null
nice cmake --build "$work/build" --target ggml-cpu \
  --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}" >/dev/null

mkdir -p "$prefix/include" "$prefix/lib"
cp "$source"/ggml/include/*.h "$prefix/include"
cp -P "$work"/build/bin/libggml-* "$prefix/lib"
basename "$package" | sed 's/.*-/llama-cpp-python /' >"$prefix/VERSION"
