#!/usr/bin/env bash
# Today's engines on cgroup v2, in a virtual machine with Debian testing and no route out. Needs root,
# mmdebstrap, e2fsprogs, socat and qemu-system-x86. Without KVM the machine is emulated, and slow.
#
#   vm-engine.sh up DIR ENGINE   start; DIR/docker.sock then leads to that engine alone
#   vm-engine.sh run DIR         run the shell commands on standard input in the machine, as root
#   vm-engine.sh down DIR        stop it; DIR keeps the disk and its images
#
# vm-use-engine.sh names the engines. The machine shares no file with this one, as under Docker Desktop.
set -euo pipefail

[ $# -ge 2 ] || { echo "usage: $0 up DIR ENGINE | run DIR | down DIR" >&2; exit 2; }
dir=$(realpath -m "$2")
engine_port=${BENCH_TEST_VM_PORT:-23760}
shell_port=$((engine_port + 1))
# shellcheck source=machine.sh
. "$(dirname "$0")/machine.sh"
mirror=http://deb.debian.org/debian
# Testing's own runsc is the same version, and crashes with the Go that built it.
packages=(
  linux-image-cloud-amd64 tiny-initramfs kmod udev mount iproute2 iptables nftables procps socat
  systemd systemd-sysv dbus dbus-user-session libpam-systemd login passwd apparmor
  docker.io docker-cli rootlesskit slirp4netns uidmap runsc/trixie
  podman crun netavark aardvark-dns passt catatonit
)

install_system() {
  # Debian testing's release file expires within a week, which a mirror may lag behind.
  mmdebstrap --quiet --variant=apt --aptopt='Acquire::Check-Valid-Until "false"' \
    --dpkgopt=force-unsafe-io --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --aptopt='APT::Default-Release "forky"' --include="${packages[*]}" forky "$1" \
    "deb $mirror forky main" "deb $mirror trixie main"
}

configure() {
  local root=$1 units=$1/etc/systemd/system
  chroot "$root" useradd --create-home --uid 1000 user
  : >"$root/etc/resolv.conf"
  rm -f "$units"/{multi-user,sockets,timers,sysinit,default}.target.wants/*
  printf '%s\n' nf_tables nft_reject_inet nft_chain_nat nft_redir nft_compat br_netfilter overlay tun \
    >"$root/etc/modules-load.d/engines.conf"
  cat >"$units/ports.service" <<UNIT
[Service]
ExecStartPre=modprobe virtio_net
ExecStartPre=ip link set eth0 up
ExecStartPre=ip address add 10.0.2.15/24 dev eth0
ExecStartPre=ip route add default via 10.0.2.2
ExecStart=sh -c 'socat -t $patience TCP-LISTEN:2376,fork EXEC:bash,stderr & \\
  exec socat -b 262144 -t $patience TCP-LISTEN:2375,fork,nodelay,backlog=128 UNIX-CONNECT:/run/engine.sock'
TimeoutStartSec=infinity
UNIT
  mkdir -p "$root"/etc/systemd/{system,user}.conf.d
  printf '[Manager]\nDefaultTimeoutStartSec=%s\n' "$patience" |
    tee "$root"/etc/systemd/{system,user}.conf.d/patience.conf >/dev/null
}

make_disk() {
  cp "$1"/boot/vmlinuz-* "$dir/kernel"
  chroot "$1" mktirfs -o /initrd -m no -M no --include-modules=virtio_blk "$(ls "$1/lib/modules")"
  mv "$1/initrd" "$dir/initrd"
  mke2fs -q -F -t ext4 -d "$1" "$dir/disk.new" 16G >/dev/null
  mv "$dir/disk.new" "$dir/disk"
}

boot() {
  local forward=hostfwd=tcp:127.0.0.1 options=(root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off quiet)
  # Emulated processors that share a busy machine mostly wait for each other, so there is only one.
  local processors=(-accel tcg -cpu Nehalem -smp 1)
  # Without these flags, a /dev/kvm is PVM's. It opens, and then does not boot an ordinary kernel.
  if grep -qwE 'vmx|svm' /proc/cpuinfo; then processors=(-accel kvm -accel tcg -cpu max -smp 2); fi
  options+=(norandmaps init_on_alloc=0 audit=0 systemd.wants=ports.service systemd.getty_auto=no)
  options+=(systemd.mask={systemd-udev-trigger,systemd-udevd,systemd-journal-flush,ldconfig}.service)
  qemu-system-x86_64 -daemonize -pidfile "$dir/qemu.pid" "${processors[@]}" -m 4096 -display none \
    -no-reboot -serial "file:$dir/log" -kernel "$dir/kernel" -initrd "$dir/initrd" -append "${options[*]}" \
    -drive "file=$dir/disk,format=raw,if=virtio,cache=unsafe" \
    -nic "user,model=virtio-net-pci,restrict=on,$forward:$engine_port-10.0.2.15:2375,$forward:$shell_port-10.0.2.15:2376"
}

# The argument is how many seconds the commands may take.
run() { socat -t "$1" - "TCP:127.0.0.1:$shell_port"; }

shell_answers() { [ "$(echo 'echo yes' | run 10)" = yes ]; }

case $1 in
  up)
    mkdir -p "$dir"
    if [ ! -f "$dir/disk" ]; then
      rm -rf --one-file-system "$dir/root"
      install_system "$dir/root"
      configure "$dir/root"
      make_disk "$dir/root"
      rm -rf --one-file-system "$dir/root"
    fi
    is_running qemu.pid || boot
    wait_for "the machine" shell_answers
    { echo "set -- ${3:?name an engine}"; cat "$(dirname "$0")/vm-use-engine.sh"; } | run "$patience" >&2
    connect_engine "$engine_port"
    ;;
  run) run "$patience" ;;
  down)
    if is_running qemu.pid; then echo sync | run 60 || true; fi
    stop_machine
    ;;
  *) echo "unknown command $1" >&2; exit 2 ;;
esac
