# shellcheck shell=bash
# What the scripts that install programs share.

# shellcheck disable=SC2034
readonly cache=${NODEPULSE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodepulse}

fail() {
  echo "hack/${0##*/}: $*" >&2
  exit 1
}

architecture() {
  case $(uname -sm) in
    "Linux x86_64") echo amd64 ;;
    "Linux aarch64") echo arm64 ;;
    *) fail "there are no releases for $(uname -sm); install micromamba or set KUBEBUILDER_ASSETS" ;;
  esac
}

# fetch URL FILE
fetch() {
  curl --fail --silent --show-error --location --retry 2 --connect-timeout 20 --output "$2" "$1" || fail "cannot download $1"
}

# verify FILE SHA256
verify() {
  local actual
  actual=$(sha256sum <"$1" | cut -d ' ' -f 1)
  [[ $actual == "$2" ]] || fail "${1##*/} has the checksum $actual, but ${2:-none} is published"
}

# from_conda_forge DIRECTORY PACKAGE...
from_conda_forge() {
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

# once DIRECTORY COMMAND...: fills the directory. Its marker is written last, so an install that was cut is done again.
once() {
  [[ -e $1/installed ]] && return
  mkdir -p "$cache"
  exec 9>"$1.lock"
  if command -v flock >/dev/null; then flock 9; fi
  if [[ ! -e $1/installed ]]; then
    rm -rf "$1"
    "${@:2}"
    touch "$1/installed"
  fi
  exec 9>&-
}
