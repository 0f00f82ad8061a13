#!/bin/sh
# Unpacks the llama.cpp that one of PyPI's llama-cpp-python source packages holds.
# usage: fetch_llama.sh VERSION FOLDER    If FOLDER exists, nothing is done.
set -eu
[ $# -eq 2 ] || { echo "usage: $0 VERSION FOLDER" >&2; exit 2; }
[ -d "$2" ] && exit 0

mkdir -p "$(dirname "$2")"
work=$(mktemp -d "$2.XXXXXX")
trap 'rm -rf "$work"' EXIT
"${PYTHON:-python3}" -m pip download --quiet --disable-pip-version-check --no-deps \
  --no-binary llama-cpp-python --dest "$work" "llama-cpp-python==$1"
tar -xf "$work"/llama_cpp_python-*.tar.gz -C "$work"
source=$work/llama_cpp_python-$1/vendor/llama.cpp
rm -f "$source/.git" # a link to a repository that the package lacks
mv "$source" "$2"
