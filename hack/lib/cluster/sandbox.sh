# shellcheck shell=bash disable=SC2154
# Sandboxes: a first process in namespaces of its own. Each has a directory, whose file `pid` names that process.

readonly namespaces=(--user --mount --net --pid --uts --ipc --cgroup)
readonly sandbox_environment=("PATH=/usr/sbin:/usr/bin:$programs/bin" "CLUSTER_DIR=$dir" "HOME=$state")
readonly mapped_users=65536

# await SECONDS COMMAND...
await() {
  local end=$((SECONDS + $1))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < end)) || fail "gave up waiting for: ${*:2}"
    sleep 0.2
  done
}

start_time() { cut -d ' ' -f 22 "/proc/$1/stat" 2>/dev/null; }

# The start time is kept too, so that a later process with the same ID is never hit.
pid_of() {
  local pid started
  [[ -f $1/pid ]] && read -r pid started <"$1/pid" && [[ $(start_time "$pid") == "$started" ]] && echo "$pid"
}

is_stopped() { ! pid_of "$1" >/dev/null; }

stop_sandbox() {
  local pid
  pid=$(pid_of "$1") || return 0
  kill -KILL "$pid"
  await 60 is_stopped "$1"
}

enter() {
  local pid
  pid=$(pid_of "$1") || fail "${1##*/} is not running"
  nsenter --target "$pid" "${namespaces[@]}" "${@:2}"
}

# start_sandbox DIRECTORY FIRST_UID VERB...: the verb is one of `inside`, and must create DIRECTORY/booted.
start_sandbox() {
  local home=$1 uid=$2 parent pid
  rm -f "$home/mapped" "$home/booted"
  # shellcheck disable=SC2016
  env -i "${sandbox_environment[@]}" setsid setpriv --reuid "$uid" --regid "$uid" --clear-groups \
    unshare "${namespaces[@]}" --fork --kill-child --mount-proc \
    sh -c 'until [ -e "$0/mapped" ]; do sleep 0.1; done; exec "$@"' "$home" "$dir/scripts/cluster" inside "${@:3}" \
    </dev/null &>>"$home/init.log" &
  parent=$!
  await 30 grep -q . "/proc/$parent/task/$parent/children"
  read -r pid <"/proc/$parent/task/$parent/children" || true
  echo "0 $uid $mapped_users" >"/proc/$pid/uid_map"
  echo "0 $uid $mapped_users" >"/proc/$pid/gid_map"
  echo "$pid $(start_time "$pid")" >"$home/pid"
  touch "$home/mapped"
  await 60 test -e "$home/booted"
}

# Outside a sandbox, a kubelet would change the host's sysctls, mounts and firewall.
refuse_host() {
  local size
  read -r _ _ size </proc/self/uid_map
  [[ $size == "$mapped_users" ]] || fail "this is for use inside the cluster's user namespace"
}
