# shellcheck shell=bash
# Puts QEMU on PATH. It is unpacked and not installed, since apt would remove a newer qemu-utils for it.

# ensure_qemu PROGRAM PACKAGE
ensure_qemu() {
  local root=${dev_cache:?}/$2 libraries
  if have "$1"; then return; fi
  if [ ! -d "$root" ]; then
    refresh_package_lists
    mapfile -t libraries < <(apt-cache depends --important "$2" qemu-system-common |
      awk '$1 == "Depends:" && $2 !~ /^(<|qemu-system-common$)/ { print $2 }' | sort -u)
    install_packages "${libraries[@]}"
    rm -rf "$root.new"
    mkdir -p "$root.new/usr/share"
    (cd "$root.new" && apt-get download -qq "$2" qemu-system-common && for file in *.deb; do
      dpkg-deb --extract "$file" . && rm "$file"
    done)
    # It looks for its firmware beside itself.
    cp -Rsf /usr/share/qemu "$root.new/usr/share"
    ln -s /usr/share/seabios "$root.new/usr/share/seabios"
    ln -s /usr/lib/ipxe "$root.new/usr/lib/ipxe"
    mv "$root.new" "$root"
  fi
  PATH=$root/usr/bin:$PATH
  QEMU_MODULE_DIR=$(echo "$root"/usr/lib/*-linux-gnu/qemu)
  export QEMU_MODULE_DIR
}
