# shellcheck shell=bash disable=SC2154
# Each machine's files, and kubeadm's init and join. There is no systemd, CoreDNS or load balancer.

# The cluster can be reached from nowhere, so its bootstrap token need not be secret.
readonly token=abcdef.0123456789abcdef

write_system_files() {
  local etc=$state/$1/root/etc
  mkdir -p "$etc"/{containerd,cni/net.d,kubernetes/manifests}
  echo 'root:x:0:0::/:/bin/sh' >"$etc/passwd"
  echo 'root:x:0:' >"$etc/group"
  echo '127.0.0.1 localhost' >"$etc/hosts"
  echo 'PRETTY_NAME=sandbox' >"$etc/os-release"
  : >"$etc/resolv.conf"
  tr -d - </proc/sys/kernel/random/uuid >"$etc/machine-id"
  cat >"$etc/containerd/config.toml" <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/local/pause:1"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni.bin_dir = "/opt/programs/debian/usr/lib/cni"
END
  cat >"$etc/cni/net.d/10-bridge.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true,
 "ipam": {"type": "host-local", "dataDir": "/run/ipam", "subnet": "$(pod_network "$1")"}}]}
END
}

kubeadm_config() {
  cat <<END
apiVersion: kubeadm.k8s.io/v1beta4
nodeRegistration: {imagePullPolicy: Never, ignorePreflightErrors: [all]}
END
  if [[ $1 != cp1 ]]; then
    echo "kind: JoinConfiguration"
    echo "discovery: {bootstrapToken: {apiServerEndpoint: '$(address cp1):6443', token: $token, unsafeSkipCAVerification: true}}"
    [[ $1 == w* ]] || echo "controlPlane: {localAPIEndpoint: {advertiseAddress: $(address "$1")}}"
    return
  fi
  cat <<END
kind: InitConfiguration
bootstrapTokens: [{token: $token}]
skipPhases: [addon/coredns]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
imageRepository: docker.io/local
controlPlaneEndpoint: $(address cp1):6443
networking: {podSubnet: 10.244.0.0/16}
# The default is under /usr, which the machines cannot write.
controllerManager: {extraArgs: [{name: flex-volume-plugin-dir, value: /var/lib/flexvolume}]}
# Several members share one disk and a few cores.
etcd:
  local:
    imageTag: "1"
    extraArgs: [{name: unsafe-no-fsync, value: "true"}, {name: election-timeout, value: "2500"}, {name: heartbeat-interval, value: "250"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
# kubeadm drops an empty list, and the kubelet then refuses to start.
enforceNodeAllocatable: [none]
failSwapOn: false
volumePluginDir: /var/lib/flexvolume
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
END
}

add_node() {
  local node=$1 verb=join
  boot "$node"
  load "$node" pause busybox kube-proxy
  [[ $node == w* ]] || load "$node" etcd "${control_plane_programs[@]}"
  case $node in
    cp1) verb=init ;;
    cp*) (cd "$state/cp1/root" && cp --parents etc/kubernetes/pki/{ca.*,sa.*,front-proxy-ca.*,etcd/ca.*} "$state/$node/root") ;;
  esac
  on "$node" kubeadm "$verb" --config /etc/kubeadm.yaml &>"$state/$node/kubeadm.log" ||
    fail "kubeadm $verb failed; see $state/$node/kubeadm.log"
  echo "[${SECONDS}s] $node: kubeadm $verb is done" >&2
}

install_cluster() {
  local node planes workers joins=()
  mapfile -t planes < <(seq -f cp%g "$1")
  mapfile -t workers < <(seq -f w%g "$2")
  for node in "${planes[@]}" "${workers[@]}"; do
    write_system_files "$node"
    kubeadm_config "$node" >"$state/$node/root/etc/kubeadm.yaml"
  done
  for node in "${planes[@]}"; do add_node "$node"; done
  # The machines' /usr is read-only, so /lib/modules cannot be made.
  await 60 kubectl -n kube-system patch daemonset kube-proxy \
    -p '{"spec":{"template":{"spec":{"volumes":[{"name":"lib-modules","hostPath":null,"emptyDir":{}}]}}}}'
  for node in "${workers[@]}"; do
    add_node "$node" &
    joins+=($!)
  done
  for node in "${joins[@]}"; do wait "$node"; done
  # `kubectl wait` fails for a node that has yet to register.
  await 300 kubectl wait --for=condition=Ready nodes "${planes[@]}" "${workers[@]}" --timeout=10s
  await 120 kubectl get serviceaccount default
  echo "[${SECONDS}s] the nodes are Ready" >&2
}
