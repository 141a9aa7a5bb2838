# shellcheck shell=bash
# Builds the program of a release, which runs on any Linux with glibc 2.17 or newer.
# shellcheck source=tools.sh
[ -n "${python_tools:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/tools.sh"
# shellcheck source=cross-guest.sh
. "$(dirname "${BASH_SOURCE[0]}")/cross-guest.sh"

release_glibc=2.17
# The package needs a name of its own, since BenchFlow's command is also called bench.
release_package=agent-bench-runner
release_requirements=$checkout/scripts/lib/release-requirements.txt
release_tools=$dev_cache/release-$(cksum <"$release_requirements" | cut -d' ' -f1)

ensure_release_tools() {
  if [ ! -e "$release_tools/ready" ]; then with_lock release-tools install_release_tools; fi
}

install_release_tools() {
  if [ -e "$release_tools/ready" ]; then return; fi
  say "Installing zig and the packaging tools in $release_tools (once)"
  create_venv python3 "$release_tools"
  "$release_tools/bin/python" -m pip install --quiet --requirement "$release_requirements" >&2
  touch "$release_tools/ready"
}

# Prints the program's path. zig links against the symbols of a glibc that the machine need not have.
build_release() (
  set -e
  local other=aarch64-unknown-linux-musl guest=${CARGO_TARGET_DIR:-$checkout/target}/other-guest
  if [ "$(uname -m)" = aarch64 ]; then other=x86_64-unknown-linux-musl; fi
  # build.rs itself compiles it where Rust has that target.
  if [ ! -d "$(rustc --print sysroot)/lib/rustlib/$other" ]; then
    if is_debian && have micromamba; then
      mkdir -p "$(dirname "$guest")"
      compile_guest "$other" "$guest.new" >&2
      # A newer file would have cargo compile bench again.
      cmp -s "$guest.new" "$guest" || mv "$guest.new" "$guest"
      BENCH_OTHER_GUEST=$(realpath "$guest")
      export BENCH_OTHER_GUEST
    else
      say "This release gets no guest for ${other%%-*}. For one, run 'rustup target add $other'."
    fi
  fi
  BENCH_RELEASE=1 PATH=$release_tools/bin:$PATH \
    executable_of zigbuild --release --target "$(uname -m)-unknown-linux-gnu.$release_glibc"
)

package_field() { sed -n "s/^$1 = \"\(.*\)\"/\1/p" "$checkout/Cargo.toml" | sed -n 1p; }

# The wheel's name promises this.
check_glibc() {
  local needed
  needed=$(readelf --version-info "$1" | grep -o 'GLIBC_[0-9.]*[0-9]' | cut -d_ -f2 | sort -V | tail -n 1)
  [ "$(printf '%s\n' "$needed" "$release_glibc" | sort -V | tail -n 1)" = "$release_glibc" ] ||
    die "$1 needs glibc $needed, and a release only $release_glibc" "Let scripts/release build it."
}

# The guests are static programs, so they hold parts of these libraries.
system_licences() {
  local file
  echo "bench includes Rust's standard library (MIT or Apache-2.0). Its guests also include parts of"
  echo "the GNU C Library (LGPL-2.1-or-later) or musl (MIT), of GCC's run-time library"
  echo "(GPL-3.0 with the GCC Runtime Library Exception) and of LLVM's libunwind (Apache-2.0 with"
  echo "LLVM's exceptions). bench's source builds them again with any other version of those."
  for file in /usr/share/doc/{libc6-dev,musl}/copyright /usr/share/common-licenses/LGPL-2.1; do
    if [ -e "$file" ]; then printf '\n\n' && cat "$file"; fi
  done
}

# lay_out PROGRAM DIR: the files, as they go below /usr/local or ~/.local.
lay_out() {
  local bench=$2/bin/bench share=$2/share
  install -D "$1" "$bench"
  mkdir -p "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/bench}
  "$bench" man --out "$share/man/man1" 2>/dev/null
  "$bench" completions bash >"$share/bash-completion/completions/bench"
  "$bench" completions zsh >"$share/zsh/site-functions/_bench"
  "$bench" completions fish >"$share/fish/vendor_completions.d/bench.fish"
  cp "$checkout"/{LICENSE,README.md,CHANGELOG.md} "$share/doc/bench"
  cp "$checkout/src/web/assets/vendor/LICENSES.txt" "$share/doc/bench/LICENSES-viewer.txt"
  cargo metadata --locked --format-version 1 --manifest-path "$checkout/Cargo.toml" \
    --filter-platform "$(uname -m)-unknown-linux-gnu" |
    python3 "$checkout/scripts/lib/licences.py" >"$share/doc/bench/LICENSES-crates.txt"
  system_licences >"$share/doc/bench/LICENSES-system.txt"
  chmod -R u=rwX,go=rX "$2"
}

# pack_wheel LAID_OUT SCRATCH OUT
pack_wheel() {
  local version base
  version=$(package_field version)
  base=$2/${release_package//-/_}-$version
  mkdir -p "$base.data/data" "$base.dist-info/licenses"
  cp -R "$1/bin" "$base.data/scripts"
  cp -R "$1/share" "$base.data/data"
  mv "$base.data/data/share/doc/bench"/LICENSE* "$base.dist-info/licenses"
  rm -r "$base.data/data/share/doc"
  {
    printf '%s\n' 'Metadata-Version: 2.4' "Name: $release_package" "Version: $version" \
      "Summary: $(package_field description)" "License-Expression: $(package_field license)"
    (cd "$base.dist-info/licenses" && printf 'License-File: %s\n' *)
    printf 'Description-Content-Type: text/markdown\n\n'
    cat "$checkout/README.md"
  } >"$base.dist-info/METADATA"
  printf '%s\n' 'Wheel-Version: 1.0' 'Generator: bench' 'Root-Is-Purelib: false' \
    "Tag: py3-none-manylinux_${release_glibc/./_}_$(uname -m)" >"$base.dist-info/WHEEL"
  "$release_tools/bin/wheel" pack "$2" --dest-dir "$3" >/dev/null
}
