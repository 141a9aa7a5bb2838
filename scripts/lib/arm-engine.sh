#!/usr/bin/env bash
# Docker on an emulated Arm machine with no route out, and a small local/base:1 for it. Needs root,
# mmdebstrap, e2fsprogs, kmod, socat and qemu-system-arm.
#
#   arm-engine.sh up DIR     start; DIR/docker.sock then leads to the engine
#   arm-engine.sh down DIR   stop it; it keeps nothing
#
# Packages are only unpacked, so no Arm program has to run outside the machine. QEMU's user mode would
# not do: it has no nftables, and its own thread keeps a program from entering a namespace.
set -euo pipefail

[ $# = 2 ] || { echo "usage: $0 up|down DIR" >&2; exit 2; }
dir=$(realpath -m "$2")
port=${BENCH_TEST_ARM_PORT:-23770}
# shellcheck source=machine.sh
. "$(dirname "$0")/machine.sh"

# unpack DIR PACKAGES
unpack() {
  mmdebstrap --quiet --variant=extract --skip=check/qemu --architectures=arm64 \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg --include="$2" trixie "$1"
}

make_disk() {
  local root=$dir/root image=$dir/image name
  for name in bin sbin lib; do ln -sfn "usr/$name" "$root/$name"; done
  mkdir -p "$root"/{proc,sys,run}
  echo root:x:0:0::/root:/bin/bash | tee "$root/etc/passwd" >"$image/etc/passwd"
  echo root:x:0: | tee "$root/etc/group" >"$image/etc/group"
  : >"$root/etc/resolv.conf"
  ln -sf iptables-nft "$root/usr/sbin/iptables"
  depmod --basedir "$root" "$(ls "$root/lib/modules")"
  tar -C "$image" --exclude=./usr/share/{doc,man,locale,info} --exclude=./usr/lib/*/gconv -cf "$dir/base.tar" .
  cat >"$root/init" <<'INIT'
#!/usr/bin/busybox sh
export PATH=/usr/sbin:/usr/bin
busybox mount -t proc proc /proc
busybox mount -t sysfs sys /sys
busybox mount -t cgroup2 none /sys/fs/cgroup
busybox mount -t tmpfs run /run
busybox mount --make-rshared /
modprobe -a virtio_net overlay nf_tables nft_reject_inet nft_chain_nat nft_redir
busybox ip link set lo up
busybox ip link set eth0 up
busybox ip address add 10.0.2.15/24 dev eth0
# Under emulation, dockerd can give up on containerd before that has started.
while :; do dockerd --host tcp://10.0.2.15:2375 --tls=false --iptables=false --ip6tables=false; done
INIT
  chmod +x "$root/init"
  cp "$root"/boot/vmlinuz-* "$dir/kernel"
  make_initrd "$root" "$dir/initrd"
  mke2fs -q -F -t ext4 -d "$root" "$dir/disk.new" 4G >/dev/null
  mv "$dir/disk.new" "$dir/disk"
}

# The kernel needs a module to read the disk.
make_initrd() {
  local files=$dir/initrd-files
  mkdir -p "$files"/{dev,disk}
  cp "$1/usr/bin/busybox" "$files"
  xz -dc "$1"/lib/modules/*/kernel/drivers/block/virtio_blk.ko.xz >"$files/virtio_blk.ko"
  cat >"$files/init" <<'INIT'
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
/busybox insmod /virtio_blk.ko
/busybox mount -t ext4 /dev/vda /disk
/busybox mount --move /dev /disk/dev
exec /busybox switch_root /disk /init
INIT
  chmod +x "$files/init"
  (cd "$files" && find . | busybox cpio -o -H newc >"$2")
}

case $1 in
  up)
    mkdir -p "$dir"
    if [ ! -f "$dir/disk" ]; then
      rm -rf --one-file-system "$dir"/{root,image}
      unpack "$dir/root" linux-image-cloud-arm64,docker.io,iptables,busybox-static,kmod
      unpack "$dir/image" base-files,bash,dash,coreutils,grep,sed,findutils,util-linux,procps,curl,python3,libc-bin
      make_disk
      rm -rf --one-file-system "$dir"/{root,image}
    fi
    if ! is_running qemu.pid; then
      qemu-system-aarch64 -daemonize -pidfile "$dir/qemu.pid" -machine virt -cpu cortex-a72 -m 2048 \
        -display none -no-reboot -serial "file:$dir/log" -kernel "$dir/kernel" -initrd "$dir/initrd" \
        -append 'console=ttyAMA0 mitigations=off init_on_alloc=0 audit=0 apparmor=0 quiet' \
        -drive "file=$dir/disk,format=raw,if=virtio,snapshot=on" \
        -nic "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:$port-10.0.2.15:2375"
    fi
    connect_engine "$port"
    docker --host "unix://$dir/docker.sock" import --change 'CMD ["bash"]' \
      --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
      "$dir/base.tar" local/base:1 >/dev/null
    ;;
  down) stop_machine ;;
  *) echo "unknown command $1" >&2; exit 2 ;;
esac
