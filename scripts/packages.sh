# shellcheck shell=bash
# Sourced by the scripts that install what they need. The working folder is the checkout.

# Without root, packages are unpacked here instead of being installed.
unpacked=$PWD/build/packages

# need_packages NAME...: Debian or Ubuntu packages. A name that ends in ? may be missing from this
# release, and CMake then downloads that library or does without.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on as if these were installed: ${*%\?}" >&2
    return
  fi
  local name missing=() wanted=()
  for name; do
    is_installed "${name%\?}" || [[ -e $unpacked/have/${name%\?} ]] || missing+=("$name")
  done
  if ((${#missing[@]})); then
    echo "Installing ${missing[*]%\?}"
    local as_root=(env DEBIAN_FRONTEND=noninteractive) apt=(-qq) install=install_as_root
    if ((EUID != 0)) && can_sudo; then
      as_root=(sudo "${as_root[@]}")
    elif ((EUID != 0)); then
      mkdir -p "$unpacked"/apt/{lists,archives}/partial "$unpacked/have"
      as_root=() install=unpack
      apt+=(-o Debug::NoLocking=1 -o "Dir::State::Lists=$unpacked/apt/lists"
        -o "Dir::Cache=$unpacked/apt")
    fi
    # One broken source fails the update, but need not hold what we want.
    "${as_root[@]}" apt-get "${apt[@]}" update || true
    for name in "${missing[@]}"; do
      if [[ $name != *\? ]] || apt-get "${apt[@]}" -s install "${name%\?}" &>/dev/null; then
        wanted+=("${name%\?}")
      fi
    done
    ((${#wanted[@]} == 0)) || $install "${wanted[@]}"
  fi
  [[ ! -d $unpacked/bin ]] || use_unpacked
}

is_installed() {
  [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | sort | head -1) == installed ]]
}

can_sudo() {
  command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }
}

install_as_root() {
  "${as_root[@]}" apt-get "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null
}

# Makes a tree of links to the system's files, with the missing packages' files among them.
unpack() {
  local root=$unpacked/root deb folder link tool
  echo "No root here: unpacking into $root"
  apt-get "${apt[@]}" install -y --no-install-recommends --download-only "$@"
  mkdir -p "$root"/usr/{bin,lib,lib64} "$unpacked/bin"
  for folder in bin lib lib64; do ln -sfn "usr/$folder" "$root/$folder"; done
  for deb in "$unpacked"/apt/archives/*.deb; do
    # An upgrade is left out: the system's programs could not use a newer C library.
    is_installed "$(dpkg-deb -f "$deb" Package)" ||
      dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
    rm "$deb"
  done
  # Packages link to one another by absolute paths.
  find "$root" -type l -lname '/*' | while read -r link; do
    [[ -e $link ]] || ln -sfn "$root$(readlink "$link")" "$link"
  done
  for folder in /usr/include /usr/lib/{gcc,python3*,*-linux-gnu} /lib/*-linux-gnu /lib64; do
    [[ -d $folder ]] || continue
    mkdir -p "$root$folder"
    cp -rsn "$folder"/* "$root$folder/" 2>/dev/null || true
  done
  cp -sn /lib/ld-* "$root/lib/" 2>/dev/null || true
  for tool in gcc:cc g++:c++; do
    printf '#!/bin/bash\nexec %q --sysroot=%q "$@"\n' \
      "$(PATH=$root/usr/bin:$PATH command -v "${tool%:*}")" "$root" >"$unpacked/bin/${tool#*:}"
    chmod +x "$unpacked/bin/${tool#*:}"
  done
  (cd "$unpacked/have" && touch "$@")
}

use_unpacked() {
  local root=$unpacked/root
  [[ $PATH != "$unpacked"/* ]] || return 0
  local libraries
  libraries=$root/usr/lib/$(uname -m)-linux-gnu
  export PATH=$unpacked/bin:$root/usr/bin:$PATH
  export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export CMAKE_PREFIX_PATH=$root/usr PKG_CONFIG_LIBDIR=$libraries/pkgconfig
  [[ ! -d $root/usr/lib/git-core ]] || export GIT_EXEC_PATH=$root/usr/lib/git-core
}

need_build_packages() {
  need_packages g++ cmake ninja-build pkg-config git ca-certificates zlib1g-dev \
    libhwy-dev? libhwloc-dev? libcli11-dev? nlohmann-json3-dev? "$@"
}

# need_python_packages REQUIREMENT...: puts a virtual environment that holds them first on PATH.
# SOFTLANE_VENV names one to use instead of build/venv.
need_python_packages() {
  local venv=${SOFTLANE_VENV:-$PWD/build/venv}
  if [[ ! -x $venv/bin/pip ]]; then
    need_packages python3 python3-venv python3-dev
    if [[ -e $unpacked/have/python3-venv ]]; then
      # An unpacked ensurepip cannot find its wheel, but pip runs straight from it.
      python3 -m venv --without-pip "$venv"
      local wheels=("$unpacked"/root/usr/share/python-wheels/pip-*.whl)
      "$venv/bin/python3" "${wheels[0]}/pip" install --quiet --ignore-installed "${wheels[0]}"
    else
      python3 -m venv "$venv"
    fi
  fi
  export PATH=$venv/bin:$PATH
  python3 -m pip install --quiet --disable-pip-version-check --no-compile "$@"
}

# What pyproject.toml asks for to build and test the Python package, and the extras named.
need_python_extras() {
  need_python_packages 'tomli; python_version < "3.11"' pip
  local requirements
  requirements=$(python3 scripts/requirements.py test "$@")
  mapfile -t requirements <<<"$requirements"
  need_python_packages "${requirements[@]}"
}
