# shellcheck shell=bash
# Builds the program of a release, which runs on any Linux with glibc 2.17 or newer.
# shellcheck source=tools.sh
[ -n "${python_tools:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

release_glibc=2.17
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
build_release() {
  BENCH_RELEASE=1 PATH=$release_tools/bin:$PATH \
    executable_of zigbuild --release --target "$(uname -m)-unknown-linux-gnu.$release_glibc"
}
