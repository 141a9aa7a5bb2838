#!/usr/bin/env bash
# A throw-away Kubernetes, with an image registry, for tests. Needs root; pulls nothing.
#
#   cluster-node.sh up DIR        start it, with the node test-node
#   cluster-node.sh add DIR N     start the node spot-N, for N from 2 to 9, with the taint spot:NoSchedule
#   cluster-node.sh cut DIR N     take that node's cable out, and leave it running
#   cluster-node.sh lose DIR N    end it at once, with no word to the cluster
#   cluster-node.sh down DIR      stop everything and delete the state
#
# While it is up, DIR holds:
#   kubeconfig         the account of deploy/kubernetes-rbac.yaml, in the namespace bench
#   admin.kubeconfig   an account that may do anything
#   registry           the address of a registry, the same from this machine and from the node
#   locked-registry    that of one which wants the login tester:dummy
#   mock-registry      an address that leads to the socket state/mock-registry.sock, for a test to serve
#
# cluster.sh provides the programs. The API server and the registries get free ports on loopback.
#
# Each node has its own kubelet and containerd, its own network, mount, PID and UTS namespaces, and
# no route out. Ending its PID 1 ends its daemons and pods, and drops its mounts, interfaces and
# firewall rules. The first node also runs the control plane and the registries.
set -euo pipefail

FIRST_IP=10.199.0.1
PAUSE=localhost/pause:1

die() { echo "error: $*" >&2; exit 1; }

# A pid file holds "PID START_TIME", so that a recycled pid is never signalled.
started_at() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }
save_pid() { echo "$2 $(started_at "$2")" >"$DIR/$1.pid"; }
live_pid() {
  local pid since
  [ -f "$DIR/$1.pid" ] && read -r pid since <"$DIR/$1.pid" &&
    [ -n "$since" ] && [ "$(started_at "$pid")" = "$since" ] && echo "$pid"
}

wait_for() {
  local what=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" >/dev/null 2>&1; do
    [ ! -e "$DIR/failed" ] || die "$(cat "$DIR/failed"); see $DIR/log"
    [ "$SECONDS" -lt "$deadline" ] || die "timed out waiting for $what; see $DIR/log"
    sleep 0.3
  done
}

kc() { kubectl --kubeconfig "$DIR/admin.kubeconfig" --cache-dir "$S/cache" --request-timeout 30s "$@"; }
# enter N COMMAND...
enter() {
  local pid
  pid=$(live_pid "node-$1") || die "no node $1 runs in $DIR"
  nsenter --target "$pid" --net --mount --pid --uts "${@:2}"
}
node_ready() {
  kc wait --for=condition=Ready "node/$NODE" --timeout=1s &&
    [[ $(kc get node "$NODE" -o 'jsonpath={.spec.taints}') != *node.kubernetes.io* ]]
}

# Four that differ, since all are held at once.
free_ports() {
  python3 -c 'import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(4)]))'
}

# write_kubeconfig FILE ADDRESS CREDENTIALS
write_kubeconfig() {
  cat >"$1" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: bench}}]
clusters: [{name: test, cluster: {server: "https://$2", certificate-authority: "$S/ca.crt"}}]
users: [{name: test, user: {$3}}]
END
}

write_keys() (
  umask 077
  cd "$S"
  for name in ca server admin sa; do openssl ecparam -name prime256v1 -genkey -noout -out $name.key; done
  openssl req -x509 -key ca.key -subj /CN=test-ca -days 30 -addext keyUsage=critical,keyCertSign -out ca.crt
  sign() {
    openssl req -new -key "$1.key" -subj "$2" |
      openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -days 30 -extfile <(printf '%s\n' "${@:3}") -out "$1.crt"
  }
  sign server /CN=test extendedKeyUsage=serverAuth \
    "subjectAltName=IP:127.0.0.1,$(printf 'IP:10.199.0.%s,' {1..9})DNS:localhost"
  sign admin /O=system:masters/CN=admin extendedKeyUsage=clientAuth
)

write_registry_config() {
  echo "127.0.0.1:$2" >"$DIR/$1"
  cat >"$S/$1.yaml" <<END
version: 0.1
storage: {filesystem: {rootdirectory: "$S/$1"}}
http: {addr: "127.0.0.1:$2"}
END
}

write_configs() {
  local admin="client-certificate: \"$S/admin.crt\", client-key: \"$S/admin.key\""
  write_kubeconfig "$DIR/admin.kubeconfig" "127.0.0.1:$API_PORT" "$admin"
  write_kubeconfig "$S/kubeconfig" $FIRST_IP:6443 "$admin"
  write_registry_config registry "$REGISTRY_PORT"
  echo "127.0.0.1:$MOCK_PORT" >"$DIR/mock-registry"
  write_registry_config locked-registry "$LOCKED_PORT"
  echo "auth: {htpasswd: {realm: test, path: \"$S/htpasswd\"}}" >>"$S/locked-registry.yaml"
  # shellcheck disable=SC2016 # a bcrypt hash
  echo 'tester:$2b$04$uQkwk1o.7lxjaWrjeUJprOIomKhZPSRc7rfmCpjmxL.zNxC5y5AxO' >"$S/htpasswd"
  echo "nameserver 127.0.0.1" >"$S/resolv.conf"
}

write_node_configs() {
  mkdir -p "$OWN/cni"
  cat >"$OWN/containerd.toml" <<END
version = 2
root = "$OWN/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE"
restrict_oom_score_adj = true # lowering the score takes CAP_SYS_RESOURCE
disable_apparmor = true
cni = { bin_dir = "$CNI_DIR", conf_dir = "$OWN/cni" }
END
  cat >"$OWN/cni/10-pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods0", "isGateway": true, "mtu": 1400,
  "ipam": {"type": "host-local", "subnet": "$POD_RANGE", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  cat >"$OWN/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$S/ca.crt"}}
tlsCertFile: "$S/server.crt"
tlsPrivateKeyFile: "$S/server.key"
resolvConf: "$S/resolv.conf"
cgroupDriver: cgroupfs
cgroupRoot: /$CGROUP
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
# A test's fork loop must not use up the machine's process ids.
podPidsLimit: 8192
# The sandbox image cannot be pulled again, so a full disk must not collect it or evict pods.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
END
}

# The sandbox image: busybox, asleep until it is told to stop.
pause_archive() {
  local d=$OWN/pause
  mkdir -p "$d/root/bin"
  cp "$(command -v busybox)" "$d/root/bin/busybox"
  for applet in $(busybox --list); do [ -e "$d/root/bin/$applet" ] || ln -s busybox "$d/root/bin/$applet"; done
  tar -C "$d/root" -cf "$d/layer.tar" .
  cat >"$d/config.json" <<END
{"architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$d/layer.tar" | cut -c-64)"]}}
END
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$PAUSE\"], \"Layers\": [\"layer.tar\"]}]" >"$d/manifest.json"
  tar -C "$d" -c manifest.json config.json layer.tar
}

cgroup_mounts() { awk '$3 ~ /^cgroup2?$/ { print $2 }' /proc/mounts; }
make_cgroups() {
  for root in $(cgroup_mounts); do
    mkdir -p "$root/$CGROUP"
    for f in cpuset.cpus cpuset.mems; do # a new v1 cpuset starts empty and accepts no process
      [ ! -f "$root/$f" ] || cat "$root/$f" >"$root/$CGROUP/$f"
    done
  done
}
remove_cgroups() {
  for root in $(cgroup_mounts); do
    [ ! -d "$root/$CGROUP" ] || find "$root/$CGROUP" -depth -type d -delete || true
  done
}

daemon() { { "$@" >>"$DIR/log/$1-$N.log" 2>&1 || true; echo "$1 exited" >"$DIR/failed"; } & }

# In a node: leads the address in the file NAME to the socket NAME.
reach() { daemon socat "TCP-LISTEN:$(cut -d: -f2 "$DIR/$1"),bind=127.0.0.1,fork,nodelay" "UNIX-CONNECT:$1.sock"; }

# PID 1 of a node.
node() {
  trap 'echo "the node exited" >"$DIR/failed"' EXIT
  hostname "$NODE"
  # Paths that containerd, the kubelet and CNI use whatever their settings say.
  for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done
  [ ! -e /etc/resolv.conf ] || mount --bind "$S/resolv.conf" /etc/resolv.conf
  # The kubelet rewrites these machine-wide settings; give it copies to write to.
  for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$key" >"/run/${key//\//.}"
    mount --bind "/run/${key//\//.}" "/proc/sys/$key"
  done
  mount --make-rshared /
  ip link set lo up
  # A bridge with no address of its own would take another with each cable.
  ip link add node0 address "02:00:00:00:00:0$N" type bridge
  ip addr add "$NODE_IP/24" dev node0
  ip link set node0 up

  cd "$S"
  daemon containerd --config "$OWN/containerd.toml"
  local taints=
  if [ "$N" = 1 ]; then
    control_plane
  else
    taints=spot:NoSchedule
    ip route add default via $FIRST_IP
    reach registry
    reach locked-registry
  fi
  reach mock-registry
  touch "$OWN/started"
  wait_for "the API server" kc get --raw /readyz --server https://$FIRST_IP:6443
  daemon kubelet --kubeconfig kubeconfig --config "$OWN/kubelet.yaml" --root-dir "$OWN/kubelet" \
    --node-ip "$NODE_IP" --volume-plugin-dir "$OWN/flex" ${taints:+--register-with-taints "$taints"}
  wait
}

control_plane() {
  daemon socat UNIX-LISTEN:api.sock,fork,backlog=128,mode=600 TCP:127.0.0.1:6443,nodelay
  for name in registry locked-registry; do
    daemon docker-registry serve $name.yaml
    daemon socat UNIX-LISTEN:$name.sock,fork,backlog=128,mode=600 "TCP:$(cat "$DIR/$name"),nodelay"
  done
  daemon etcd --data-dir etcd --unsafe-no-fsync
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $FIRST_IP \
    --enable-admission-plugins PodNodeSelector \
    --service-cluster-ip-range 10.199.2.0/24 --authorization-mode RBAC --allow-privileged \
    --client-ca-file ca.crt --tls-cert-file server.crt --tls-private-key-file server.key \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file sa.key --service-account-signing-key-file sa.key \
    --kubelet-client-certificate admin.crt --kubelet-client-key admin.key \
    --kubelet-certificate-authority ca.crt --kubelet-preferred-address-types InternalIP
  wait_for "the API server" kc get --raw /readyz --server https://127.0.0.1:6443
  daemon kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file sa.key --root-ca-file ca.crt --flex-volume-plugin-dir "$S/flex"
  daemon kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
}

start_node() {
  write_node_configs
  make_cgroups
  setsid unshare --net --mount --uts --pid --fork --mount-proc --kill-child \
    bash "$(realpath "$0")" node "$DIR" "$N" </dev/null >"$DIR/log/node-$N.log" 2>&1 &
  local parent=$!
  save_pid "unshare-$N" $parent
  wait_for "the namespaces" pgrep -P $parent
  save_pid "node-$N" "$(pgrep -P $parent)"
  # Until the node has its own /run, ctr would talk to the containerd of the machine.
  wait_for "the node's mounts" test -e "$OWN/started"
  wait_for containerd enter "$N" ctr version
  pause_archive | enter "$N" ctr --namespace k8s.io images import - >/dev/null
}

stop() {
  local name pid
  for name in "$@"; do
    if pid=$(live_pid "$name"); then kill -KILL "$pid" 2>/dev/null || true; fi
    while live_pid "$name" >/dev/null; do sleep 0.1; done
    rm -f "$DIR/$name.pid"
  done
}

# Leads a port of this machine's loopback to a socket of the node.
relay() {
  (cd "$S" && exec setsid socat "TCP-LISTEN:$2,bind=127.0.0.1,reuseaddr,fork,backlog=128,nodelay" "UNIX-CONNECT:$1.sock") \
    </dev/null >>"$DIR/log/relay.log" 2>&1 &
  save_pid "$1" $!
}

add_account() {
  kc create namespace bench
  kc apply --filename "$(dirname "$0")/../../deploy/kubernetes-rbac.yaml"
  wait_for "the default service account" kc get serviceaccount default
  write_kubeconfig "$DIR/kubeconfig" "127.0.0.1:$API_PORT" "token: $(kc create token bench --duration 24h)"
}

up() {
  [ "$(id -u)" = 0 ] || die "needs root"
  for tool in etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl \
    containerd ctr runc socat openssl ip iptables unshare nsenter pgrep busybox docker-registry python3; do
    command -v $tool >/dev/null || die "$tool is not on PATH"
  done
  [ -x "$CNI_DIR/bridge" ] || die "no CNI plugins in $CNI_DIR"
  case $DIR/ in /run/* | /var/lib/* | /var/log/*) die "the node cannot see $DIR" ;; esac
  [ ! -e "$S" ] || die "$S exists; run down first"
  mkdir -p "$S" "$DIR/log"
  touch "$S/.cluster"
  trap down EXIT
  write_keys >"$DIR/log/openssl.log" 2>&1
  read -r API_PORT REGISTRY_PORT LOCKED_PORT MOCK_PORT < <(free_ports)
  write_configs
  start_node
  relay api "$API_PORT"
  relay registry "$REGISTRY_PORT"
  relay locked-registry "$LOCKED_PORT"
  relay mock-registry "$MOCK_PORT"
  wait_for "the API server" test -S "$S/api.sock"
  for name in api registry {locked,mock}-registry; do
    live_pid "$name" >/dev/null || die "another program took the port of the $name; try again"
  done
  wait_for "the node" node_ready
  add_account >/dev/null
  trap - EXIT
}

add() {
  [ ! -e "$OWN" ] || die "the cluster has had a node $N already"
  start_node
  nsenter --target "$(live_pid node-1)" --net \
    ip link add "cable$N" master node0 up type veth peer name cable netns "$(live_pid "node-$N")"
  enter "$N" ip link set cable master node0 up
  enter 1 ip route add "$POD_RANGE" via "$NODE_IP"
  wait_for "the node" node_ready
}

unplug() { enter 1 ip link set "cable$N" down; }

lose() {
  # Or its kernel would close its connections, which a machine that is gone cannot.
  unplug 2>/dev/null || true
  stop "node-$N" "unshare-$N"
  remove_cgroups
}

down() {
  [ -e "$S/.cluster" ] || return 0
  stop api registry {locked,mock}-registry
  for n in {9..1}; do
    choose_node "$n"
    stop "node-$N" "unshare-$N"
    remove_cgroups
  done
  rm -rf --one-file-system "$S" "$DIR"/{kubeconfig,admin.kubeconfig,registry,{locked,mock}-registry,failed}
}

choose_node() {
  N=$1 NODE=spot-$1 NODE_IP=10.199.0.$1 POD_RANGE=10.199.1$1.0/24 OWN=$S/node-$1
  [ "$N" != 1 ] || NODE=test-node
  CGROUP=bench-cluster-$(printf %s "$OWN" | sha256sum | cut -c-8)
}

case $#:${1:-}:${3:-} in
  2:up: | 2:down: | 3:add:[2-9] | 3:cut:[2-9] | 3:lose:[2-9] | 3:node:[1-9]) ;;
  *) die "usage: $0 up|down DIR, or $0 add|cut|lose DIR N" ;;
esac
DIR=$(realpath -m "$2")
S=$DIR/state
CNI_DIR=$(dirname "$(dirname "$(command -v kubelet || echo /usr/bin/kubelet)")")/lib/cni
choose_node "${3:-1}"
if [ "$1" = cut ]; then unplug; else "$1"; fi
