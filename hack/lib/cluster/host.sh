# shellcheck shell=bash disable=SC2154
# What the host must offer, and the programs and images that are prepared on it.

readonly control_plane_programs=(kube-apiserver kube-controller-manager kube-scheduler)
# They are unpacked, and never installed: an installed containerd would start on the host.
readonly runtime_packages=(containerd runc containernetworking-plugins busybox-static nftables libnftables1 libnftnl11
  libjansson4 libedit2 libxtables12 libmnl0)

check_host() {
  local lacks=() program
  ((EUID == 0)) || lacks+=("root, to map user IDs")
  [[ $(uname -sm) == "Linux x86_64" ]] || lacks+=("Linux on x86_64")
  for program in apt-get dpkg ip micromamba nsenter pivot_root setpriv setsid unshare; do
    PATH=$PATH:/usr/sbin command -v "$program" >/dev/null || lacks+=("the program $program")
  done
  ((${#lacks[@]})) || check_kernel
  ((${#lacks[@]} == 0)) || fail "this machine lacks$(printf '\n  %s' "${lacks[@]}")"
}

# Each feature is tried in throwaway namespaces.
check_kernel() {
  can() { PATH=$PATH:/usr/sbin setpriv --reuid 65534 --regid 65534 --clear-groups unshare --map-root-user --net --mount --cgroup sh -ec "$1" &>/dev/null; }
  if ! can true; then
    lacks+=("user namespaces for users other than root")
    return
  fi
  can "ip link add name one type veth peer name two" || lacks+=("the kernel's veth devices")
  can "ip link add name one type bridge" || lacks+=("the kernel's bridge devices")
  can "mount -t cgroup2 -o ro cgroup2 /mnt" || lacks+=("cgroup2")
  can "mount -t tmpfs tmpfs /mnt; cd /mnt; mkdir a b c d; mount -t overlay -o lowerdir=a,upperdir=b,workdir=c overlay d" ||
    lacks+=("overlayfs in user namespaces")
}

prepare_directory() {
  mkdir -p "$dir"
  [[ -O $dir ]] || fail "$dir belongs to another user; set CLUSTER_DIR"
  # The sandbox's users may be unable to reach the repository.
  rm -rf "$dir/scripts"
  install -D "$scripts/cluster" "$dir/scripts/cluster"
  cp -R "$scripts/lib" "$dir/scripts"
  once "$programs" prepare_programs
  chmod -R a+rX "$dir/scripts"
  setpriv --reuid 65534 --regid 65534 --clear-groups test -x "$dir/scripts/cluster" ||
    fail "other users cannot reach $dir; set CLUSTER_DIR"
  LD_LIBRARY_PATH=$programs/debian/usr/lib/x86_64-linux-gnu unshare --net "$programs/debian/usr/sbin/nft" add table t ||
    fail "this machine lacks the kernel's nf_tables"
}

prepare_programs() {
  local bin file
  bin=$(KUBEBUILDER_ASSETS='' "$scripts/binaries")
  mkdir -p "$programs"/{bin,debs,images}
  apt-get update -qq
  (cd "$programs/debs" && apt-get -qq -o APT::Sandbox::User=root download "${runtime_packages[@]}")
  for file in "$programs"/debs/*.deb; do dpkg -x "$file" "$programs/debian"; done
  for file in busybox runc containerd containerd-shim-runc-v2 ctr; do
    ln "$(find "$programs/debian" -type f -path "*bin/$file" -print -quit)" "$programs/bin"
  done
  for file in "${control_plane_programs[@]}" etcd etcdctl kube-proxy kubeadm kubectl kubelet; do
    cp -L "$bin/$file" "$programs/bin"
  done
  local version busybox=$programs/bin/busybox
  version=$("$programs/bin/kubeadm" version -o short)
  node_image local/pause:1 '{"User":"65535","Entrypoint":["/bin/sleep","2147483647"]}' "$busybox"
  node_image local/busybox:1 '{"Env":["PATH=/bin"]}' "$busybox"
  node_image local/etcd:1 '{"Env":["PATH=/bin"]}' "$programs/bin/etcd"
  for file in "${control_plane_programs[@]}"; do
    node_image "local/$file:$version" '{"Env":["PATH=/bin"]}' "$programs/bin/$file"
  done
  node_image "local/kube-proxy:$version" '{"Env":["PATH=/bin"]}' "$programs/bin/kube-proxy" "$programs/debian/usr/sbin/nft"
  chmod -R a+rX "$programs"
}

# node_image NAME:TAG CONFIG PROGRAM...
node_image() {
  local root program file=${1##*/}
  root=$(mktemp -d)
  chmod 755 "$root"
  mkdir -p "$root"/{bin,usr/local}
  # kubeadm runs /usr/local/bin/kube-proxy.
  ln -s /bin "$root/usr/local/bin"
  for program in "${@:3}"; do
    cp -L "$program" "$root/bin"
    LIBRARY_ROOT=$programs/debian LD_LIBRARY_PATH=$programs/debian/usr/lib/x86_64-linux-gnu add_libraries "$root" "$program"
  done
  if [[ -e $root/bin/busybox ]]; then
    for program in $("$3" --list); do [[ -e $root/bin/$program ]] || ln -s busybox "$root/bin/$program"; done
  fi
  make_image "$programs/images/${file%:*}.tar" "$1" amd64 "$root" "$2"
  rm -r "$root"
}
