# shellcheck shell=bash
# Gets one version of etcd and etcdctl. Each function takes the version and an empty directory to work in, and leaves
# the programs in bin under that.

# Debian 12 has only etcd 3.4, but the programs of its later suites run on it. apt gets a state of its own for them.
etcd_from_debian() {
  local version=$1 work=$2 keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror suite package setting options=()
  [[ -e $keyring ]] && command -v apt-get >/dev/null || return 1
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$') || true
  [[ $mirror ]] || return 1
  mkdir -p "$work"/{lists,archives}/partial "$work/empty"
  touch "$work/status"
  for setting in State=. State::status=status Cache=. Etc::sourcelist=sources.list Etc::sourceparts=empty; do
    options+=(-o "Dir::${setting%=*}=$work/${setting#*=}")
  done
  for suite in trixie sid; do
    echo "deb [signed-by=$keyring target=Packages] $mirror $suite main" >"$work/sources.list"
    apt-get "${options[@]}" -o APT::Sandbox::User=root -qq update >&2 || continue
    [[ $(apt-cache "${options[@]}" show etcd-server) == *"Version: $version-"* ]] || continue
    (cd "$work" && apt-get "${options[@]}" -o APT::Sandbox::User=root -qq download etcd-server etcd-client) >&2 || continue
    for package in "$work"/*.deb; do dpkg -x "$package" "$work/unpacked"; done
    # An older system may lack the C library that they need.
    "$work/unpacked/usr/bin/etcd" --version >/dev/null && mv "$work/unpacked/usr/bin" "$work/bin" && return
  done
  return 1
}

etcd_from_release() {
  local version=$1 work=$2 archive
  local base=${ETCD_RELEASES:-https://github.com/etcd-io/etcd/releases/download}/v$version
  archive=etcd-v$version-linux-$(architecture)
  fetch "$base/$archive.tar.gz" "$work/$archive.tar.gz"
  fetch "$base/SHA256SUMS" "$work/sums"
  verify "$work/$archive.tar.gz" "$(awk -v file="$archive.tar.gz" '$2 == file { print $1 }' "$work/sums")"
  mkdir "$work/bin"
  tar -xzf "$work/$archive.tar.gz" -C "$work/bin" --no-same-owner --strip-components 1 "$archive/etcd" "$archive/etcdctl"
}

# install_etcd VERSION DIRECTORY
install_etcd() {
  local version=$1 work=$2/etcd-download
  echo "Downloading etcd $version to $2" >&2
  # conda-forge has nothing after 3.4.16.
  if [[ $version == 3.4.16 ]] && command -v micromamba >/dev/null; then
    from_conda_forge "$work" "etcd=$version"
  else
    mkdir "$work"
    etcd_from_debian "$version" "$work" || etcd_from_release "$version" "$work"
  fi
  mv "$work"/bin/{etcd,etcdctl} "$2"
  rm -rf "$work"
}
