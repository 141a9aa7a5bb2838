# shellcheck shell=bash
# Compiles the guest for another Linux target, on Debian or Ubuntu for x86-64.
# shellcheck source=common.sh
[ -n "${checkout:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# compile_guest TARGET FILE, with the flags of build.rs.
compile_guest() {
  local target=$1 linker=rust-lld sysroot own
  if [ "$target" = aarch64-unknown-linux-gnu ]; then
    linker=aarch64-linux-gnu-gcc
    have "$linker" || install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  fi
  own=$(rustc --print sysroot)
  sysroot=$own
  if [ ! -d "$own/lib/rustlib/$target" ]; then
    sysroot=$dev_cache/rust-$(rust_version)
    [ -d "$sysroot/lib/rustlib/$target" ] || with_lock "library-$target" build_std "$target" "$sysroot"
  fi
  PATH=$PATH:$(rustc --print target-libdir)/../bin rustc "$checkout/src/guest/main.rs" -o "$2" \
    --crate-name=guest --edition=2024 --target "$target" --sysroot "$sysroot" -Clinker="$linker" \
    -Ctarget-feature=+crt-static -Copt-level=s -Cpanic=abort -Clto -Cstrip=symbols
}

rust_version() { rustc --version | cut -d' ' -f2; }

# What `rustup target add` would fetch, made from Rust's source and Debian's C libraries.
build_std() {
  local target=$1 lib=$2/lib/rustlib/$1 source=$2/source work=$2/work-$1
  if [ -d "$lib" ]; then return; fi
  have micromamba || die "Rust has no library for $target" "Run 'rustup target add $target'."
  say "Building Rust's library for $target (once, about two minutes)"
  [ -d "$source" ] || micromamba create -qy -p "$source" --no-deps -c conda-forge "rust-src=$(rust_version)" >&2
  rm -rf "$work"
  mkdir -p "$work/made/lib/self-contained"
  case $target in *-musl) fetch_musl "${target%%-*}" "$work/debian" "$work/made/lib/self-contained" ;; esac
  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    RUSTC_BOOTSTRAP=1 CARGO_PROFILE_RELEASE_OPT_LEVEL=s CARGO_PROFILE_RELEASE_DEBUG=false \
    RUSTFLAGS="-Zforce-unstable-if-unmarked -Cembed-bitcode=yes -Cpanic=abort" \
    cargo build --quiet --release --target "$target" --target-dir "$work" --package std \
    --manifest-path "$source/lib/rustlib/src/rust/library/Cargo.toml"
  cp "$work/$target"/release/deps/*.{rlib,rmeta} "$work/made/lib"
  mkdir -p "$(dirname "$lib")"
  mv "$work/made" "$lib"
  as_root rm -rf "$work"
}

# fetch_musl ARCH SCRATCH DIR
fetch_musl() {
  local debian=amd64
  if [ "$1" = aarch64 ]; then debian=arm64; fi
  have mmdebstrap || install_packages mmdebstrap debian-archive-keyring gpg
  as_root mmdebstrap --quiet --variant=extract --skip=check/qemu --architectures="$debian" \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --include=musl-dev,libgcc-12-dev,libunwind-14-dev bookworm "$2" </dev/null
  cp "$2/usr/lib/$1-linux-musl"/*.{o,a} "$2/usr/lib/gcc/$1-linux-gnu/12"/crt{begin,end}*.o \
    "$2/usr/lib/llvm-14/lib/libunwind.a" "$3"
}
