# The steps that the two commands for other people's code share. This takes a leading `--build FOLDER` off their
# arguments, and sets `tested` to the folder whose programs are to watch.
# shellcheck shell=bash
source "$(dirname "${BASH_SOURCE[0]}")/../setup-steps.sh"

tested=$build
prebuilt=false
if [[ ${1:-} == --build ]]; then
  if [[ ! -e ${2:-}/libstallwatch.so ]]; then
    echo "--build needs a folder that holds libstallwatch.so" >&2
    exit 2
  fi
  tested=$(cd "$2" && pwd)
  prebuilt=true
  shift 2
fi

# The added packages are installed without bytecode. Unless Python may keep it, every job compiles them again.
unset PYTHONDONTWRITEBYTECODE

install_and_build() {
  $prebuilt || install_packages_in "$root/tools/packages.txt"
  install_requirements "$root/tests/requirements.txt"
  $prebuilt || build_targets shim stallwatch stallwatch-collector
}

# Installs the packages of tools/foreign/$1-requirements.txt into a folder of their own, and puts that on Python's path.
# They come without their dependencies, so that they use the shared environment's PyTorch and leave it as it is.
add_packages() {
  local list=$root/tools/foreign/$1-requirements.txt folder=$cache/foreign/$1-packages stamp
  stamp=$folder/installed-$(sha256sum <"$list" | cut -c1-16)
  if [[ ! -e $stamp ]]; then
    echo "Installing packages into $folder"
    rm -rf "$folder"
    "$python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --no-deps --no-compile \
      --only-binary :all: --target "$folder" -r "$list"
    touch "$stamp"
  fi
  export PYTHONPATH=$folder
}
