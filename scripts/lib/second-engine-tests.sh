# shellcheck shell=bash
# Runs the tests of containers and images on the engine of second-engine.sh. Needs root.
# shellcheck source=base-image.sh
[ -n "${stand_in:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/base-image.sh"

second_engine() { "$checkout/scripts/lib/second-engine.sh" "$1" "$dev_cache/docker-testing" "${@:2}"; }

can_have_second_engine() { is_root && is_debian; }

# Apart from the start, which may run beside other uses of apt.
ensure_second_engine_tools() {
  if ! have mmdebstrap || [ ! -e /usr/share/keyrings/debian-archive-keyring.gpg ]; then
    install_packages mmdebstrap debian-archive-keyring gpg
  fi
}

start_second_engine() {
  second_engine up >/dev/null
  if ! second_engine run docker image inspect "$stand_in" >/dev/null 2>&1; then
    docker save "$stand_in" | second_engine run docker load --quiet >/dev/null
  fi
}

# The arguments choose the tests.
test_on_second_engine() {
  local found
  found=$(second_engine run docker info --format '{{.ServerVersion}} {{.DriverStatus}}')
  if [ "${found%%.*}" -lt 28 ] || [[ $found != *io.containerd.snapshotter* ]]; then
    die "the second engine is not Docker 28 or later with the containerd store: $found" \
      "Delete $dev_cache/docker-testing, then run this again."
  fi
  say "tests on Docker ${found%% *}, with the containerd image store"
  # scripts/test-engines runs the conformance suite over its other transport.
  [ $# -gt 0 ] || set -- docker::tests:: images:: --skip docker::tests::attach::
  second_engine run cargo test --locked --no-fail-fast --bin bench --test e2e -- "$@"
}
