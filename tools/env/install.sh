# shellcheck shell=bash
# Installs pinned dependencies into .deps. Sourced by ./bazelw and the other entry points.
#
# GREENROOM_DEPS      keeps the dependencies in another folder, which .deps then links to.
# GREENROOM_CAF_DEBS  a folder holding Debian's two CAF packages, for systems without apt.
# GREENROOM_CUDA      `install` takes the CUDA Toolkit from conda-forge; `off` builds without CUDA.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)

fail() {
  printf 'greenroom: %s\n' "$*" >&2
  exit 2
}

require() { command -v "$1" >/dev/null || fail "$1 is missing. $2"; }

[[ $(uname -sm) == "Linux x86_64" ]] || fail "the build needs Linux on x86-64; this is $(uname -sm)."
require flock "Install the util-linux package."

if [[ -n ${GREENROOM_DEPS:-} && ! -e $root/.deps ]]; then
  mkdir -p "$GREENROOM_DEPS"
  ln -sfn "$(cd "$GREENROOM_DEPS" && pwd -P)" "$root/.deps"
fi
mkdir -p "$root/.deps"
deps=$(cd "$root/.deps" && pwd -P)
[[ $deps != *[[:space:]]* ]] ||
  fail "the compiler cannot be installed under a path with spaces ($deps)." \
    "Remove .deps and set GREENROOM_DEPS to a folder without any."

# install_once NAME VERSION INSTALLER: fills $deps/NAME unless it holds VERSION already. The stamp
# is written last, so an interrupted installation starts over.
install_once() {
  local prefix=$deps/$1 version="$2 $deps" installer=$3
  [[ $(cat "$prefix/.stamp" 2>/dev/null) != "$version" ]] || return 0
  (
    flock 9
    [[ $(cat "$prefix/.stamp" 2>/dev/null) != "$version" ]] || exit 0
    echo "greenroom: installing into .deps/$1" >&2
    rm -rf "$prefix"
    "$installer" "$prefix" >&2
    echo "$version" >"$prefix/.stamp"
  ) 9>"$deps/.lock"
}

conda_installer() {
  local prefix=$1 file
  file=$root/tools/env/$(basename "$prefix").yml
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$prefix" --file "$file"
  elif command -v mamba >/dev/null; then
    CONDA_ALWAYS_YES=true mamba env create --quiet --prefix "$prefix" --file "$file"
  elif command -v conda >/dev/null; then
    CONDA_ALWAYS_YES=true conda env create --quiet --prefix "$prefix" --file "$file"
  else
    fail "none of micromamba, mamba and conda is on PATH. micromamba is a single file:" \
      "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
  fi || fail "could not install the packages of $file from conda-forge; see the messages above."
}

# Downloads with package lists of its own, so it needs no root and leaves the system's alone.
download_caf() {
  require apt-get "CAF comes from Debian's packages. Put libcaf-dev and libcaf-core0.17 (0.17.6,
amd64) in a folder and set GREENROOM_CAF_DEBS to it."
  mkdir -p lists/partial cache/archives/partial
  local options=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache"
    -o "APT::Sandbox::User=$(id -un)")
  # An unrelated source that cannot be reached must not stop the download.
  apt-get "${options[@]}" update 2>update.log || true
  local core
  core=$(apt-cache "${options[@]}" pkgnames libcaf-core0.17 | head -n 1)
  apt-get "${options[@]}" download libcaf-dev "${core:-libcaf-core0.17}" ||
    fail "apt could not download CAF 0.17.6, which Debian 12 has. Put libcaf-dev and" \
      "libcaf-core0.17 in a folder and set GREENROOM_CAF_DEBS to it. $(cat update.log)"
}

caf_installer() {
  local prefix=$1 packages=${GREENROOM_CAF_DEBS:-$1/download} package
  require dpkg-deb "Install the dpkg package; it unpacks CAF."
  mkdir -p "$prefix/download"
  [[ -n ${GREENROOM_CAF_DEBS:-} ]] || (cd "$packages" && download_caf)
  for package in "$packages"/libcaf-{dev,core}*.deb; do
    [[ -f $package ]] || fail "$packages lacks libcaf-dev or libcaf-core0.17."
    dpkg-deb -x "$package" "$prefix"
  done
  rm -rf "$prefix/download"
  [[ -f $prefix/usr/lib/x86_64-linux-gnu/libcaf_core.so.0.17.6 ]] ||
    fail "the CAF packages are not version 0.17.6. Set GREENROOM_CAF_DEBS to Debian 12's."
}

pip_installer() {
  "$deps/build/bin/python" -m venv "$1"
  "$1/bin/pip" install --quiet --requirement "$root/tools/env/$(basename "$1").txt"
}

install_conda() { install_once "$1" "$(cksum <"$root/tools/env/$1.yml")" conda_installer; }
install_pip() { install_once "$1" "$(cksum <"$root/tools/env/$1.txt")" pip_installer; }
install_caf() { install_once caf 0.17.6 caf_installer; }
