# shellcheck shell=bash disable=SC2154
# The network, and the machines on it. Each machine is a sandbox inside the network's. All of this runs in there.

address() {
  case $1 in
    cp*) echo "$network.$((10 + ${1#cp}))" ;;
    w*) echo "$network.$((20 + ${1#w}))" ;;
  esac
}

pod_network() {
  local ip
  ip=$(address "$1")
  echo "10.244.${ip##*.}.0/24"
}

machines() {
  local root
  for root in "$state"/*/root; do basename "${root%/root}"; done
}

be_the_network() {
  ip link set lo up
  # Without an address of its own, the bridge changes it as ports are cut.
  ip link add br0 address 02:00:00:00:00:01 type bridge
  ip addr add "$network.1/24" dev br0
  ip link set br0 up
  touch "$state/booted"
  while :; do sleep infinity & wait; done
}

mount_machine() {
  local name
  mount --bind "$1/root" "$1/root"
  cd "$1/root" || exit
  mkdir -p usr opt/programs proc sys dev run tmp var/log old
  for name in bin sbin lib lib64; do ln -sfn "usr/$name" "$name"; done
  ln -sfn /run var/run
  mount --rbind -o ro /usr usr
  mount --rbind -o ro "$programs" opt/programs
  mount -t proc proc proc
  mount -t sysfs sysfs sys
  cat proc/sys/kernel/random/uuid >"$1/boot_id"
  mount --bind "$1/boot_id" proc/sys/kernel/random/boot_id
  # No cgroup can be written, so resource limits are not enforced.
  mount -t cgroup2 -o ro cgroup2 sys/fs/cgroup
  mount -t tmpfs tmpfs run
  mount -t tmpfs -o mode=755 tmpfs dev
  for name in null zero full random urandom tty; do
    touch "dev/$name"
    mount --bind "/dev/$name" "dev/$name"
  done
  mkdir dev/shm dev/pts
  ln -s /proc/self/fd dev/fd
}

be_a_machine() {
  hostname "$1"
  mount_machine "$state/$1"
  ip link set lo up
  echo 1 >proc/sys/net/ipv4/ip_forward
  touch "$state/$1/booted"
  await 60 ip route get "$network.1"
  pivot_root . old
  cd /
  umount -l /old
  mount --make-rshared /
  export PATH=/opt/programs/bin:/usr/sbin:/usr/bin
  containerd &>>/var/log/containerd.log &
  # As its systemd unit does, try the kubelet again and again until kubeadm has written its files.
  while :; do
    run_kubelet || true
    sleep 1
  done
}

run_kubelet() {
  [[ -s /var/lib/kubelet/kubeadm-flags.env && -s /var/lib/kubelet/config.yaml && -S /run/containerd/containerd.sock ]] || return
  # shellcheck source=/dev/null
  source /var/lib/kubelet/kubeadm-flags.env
  # shellcheck disable=SC2086
  kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
    --config=/var/lib/kubelet/config.yaml -v2 $KUBELET_KUBEADM_ARGS &>>/var/log/kubelet.log &
  echo $! >/run/kubelet.pid
  wait $!
}

boot() {
  local node=$1 ip other pid
  is_stopped "$state/$node" || fail "$node is on"
  ip=$(address "$node")
  ip link del "$node" 2>/dev/null || true
  start_sandbox "$state/$node" 0 be-a-machine "$node"
  pid=$(pid_of "$state/$node")
  ip link add "$node" type veth peer name eth0 address "02:00:00:00:00:${ip##*.}" netns "$pid"
  ip link set "$node" master br0 up
  {
    echo "addr add $ip/24 dev eth0"
    echo "link set eth0 up"
    echo "route add default via $network.1"
    for other in $(machines); do
      [[ $other == "$node" ]] || echo "route add $(pod_network "$other") via $(address "$other")"
    done
  } | nsenter --target "$pid" --net ip -batch -
  await 60 on "$node" ctr version
}

power() { if is_stopped "$state/$1"; then echo off; else echo on; fi; }

on() { enter "$state/$1" env -i PATH=/opt/programs/bin:/usr/sbin:/usr/bin "${@:2}"; }

# load NODE IMAGE...
load() {
  local image
  for image in "${@:2}"; do on "$1" ctr -n k8s.io images import "/opt/programs/images/$image.tar" >/dev/null; done
}

load_everywhere() {
  local node
  for node in $(machines); do is_stopped "$state/$node" || load "$node" "$1"; done
}
