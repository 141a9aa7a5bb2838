# shellcheck shell=bash
# The programs of a throw-away Kubernetes cluster.
# shellcheck source=tools.sh
[ -n "${python_tools:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

# Later kubelets drop cgroup v1 and containerd 1.x.
cluster_version=1.34
cluster_tools=$dev_cache/kubernetes-$cluster_version

ensure_cluster_tools() {
  local pair missing=()
  for pair in containerd:containerd runc:runc socat:socat ip:iproute2 iptables:iptables \
    openssl:openssl pgrep:procps; do
    have "${pair%:*}" || missing+=("${pair#*:}")
  done
  if [ ${#missing[@]} -gt 0 ]; then install_packages "${missing[@]}"; fi
  ensure_registry
  if ! have_static_busybox; then with_lock busybox unpack_program busybox-static busybox; fi
  with_lock cluster install_conda_packages "Kubernetes $cluster_version" "$cluster_tools" \
    "Install micromamba, then run this again." \
    kubernetes-{server,node,client}"=$cluster_version" etcd cni-plugins
}
