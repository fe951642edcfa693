# The steps that the scripts in tools/ share. Each does nothing where it has been done.
# shellcheck shell=bash
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${STALLWATCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/stallwatch}
build=${STALLWATCH_BUILD:-$root/build}
python=$cache/venv/bin/python

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on as if these were installed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

install_packages_in() {
  local packages
  mapfile -t packages < <(cat "$@")
  install_packages "${packages[@]}"
}

# Into the cache, for a package whose installation would start a service.
unpack_package() {
  local folder=$cache/packages/$1
  [[ -d $folder/usr ]] || ! command -v dpkg-deb >/dev/null && return
  mkdir -p "$folder"
  (cd "$folder" && apt-get download -qq "$1" 2>/dev/null && dpkg-deb --extract "$1"_*.deb . && rm "$1"_*.deb) ||
    echo "Could not fetch $1; try \`apt-get update\`" >&2
}

install_requirements() {
  local stamp
  stamp=$cache/venv/installed-$(cat "$root/tools/requirements.txt" "$1" | sha256sum | cut -c1-16)
  [[ -e $stamp ]] && return
  echo "Installing PyTorch into $cache/venv (about 6 GB)"
  [[ -x $python ]] || /usr/bin/python3 -m venv "$cache/venv"
  "$python" -m pip install --quiet --disable-pip-version-check -r "$1"
  touch "$stamp"
}

configure() {
  [[ -e $build/build.ninja ]] || cmake -S "$root" -B "$build" -G Ninja -DSTALLWATCH_PYTHON="$python" >/dev/null
}

# With no arguments, everything.
build_targets() {
  configure
  cmake --build "$build" --parallel "$(nproc)" --target "${@:-all}"
}

# Runs tests side by side against the build. There are more workers than cores, since many tests mostly wait.
run_pytest() {
  local workers=$((2 * $(nproc)))
  (cd "$root" && STALLWATCH_BUILD=$build "$python" -m pytest -n $((workers < 16 ? workers : 16)) --dist loadgroup "$@")
}

# Makes the environment $1 from the conda-forge packages that follow.
conda_environment() {
  local folder=$1 stamp
  shift
  stamp=$folder/created-$(sha256sum <<<"$*" | cut -c1-16)
  [[ -e $stamp ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "This needs micromamba on the PATH: see mamba.readthedocs.io" >&2
    return 1
  fi
  echo "Installing $* into $folder"
  rm -rf "$folder"
  # The override lets CUDA builds install where there is no driver.
  CONDA_OVERRIDE_CUDA=12.9 micromamba create --quiet --yes --prefix "$folder" --override-channels -c conda-forge "$@" \
    >/dev/null || return
  touch "$stamp"
}

# Builds targets under the sanitizer $1, and points `build` at that folder.
build_sanitized() {
  install_packages clang-19 libclang-rt-19-dev llvm-19
  build=$root/build-$1
  [[ -e $build/build.ninja ]] || CC=clang-19 CXX=clang++-19 \
    cmake -S "$root" -B "$build" -G Ninja -DSTALLWATCH_PYTHON="$python" -DSTALLWATCH_SANITIZER="$1" >/dev/null
  build_targets "${@:2}"
}
