# shellcheck shell=bash
# The programs that the tests and the linters need.
# shellcheck source=common.sh
[ -n "${checkout:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/common.sh"

requirements=$checkout/scripts/lib/requirements.txt
# Named after its contents, so that checkouts with different pins can share the cache.
python_tools=$dev_cache/python-$(cksum <"$requirements" | cut -d' ' -f1)

ensure_system_tools() {
  local program missing=()
  for program in git git-lfs npm openssl python3 shellcheck tmux; do
    have "$program" || missing+=("$program")
  done
  have "${BENCH_TEST_CHROMIUM:-chromium}" || missing+=(chromium)
  [ "$(uname)" != Linux ] || have ip || missing+=(iproute2)
  if [ "$(uname)" = Linux ]; then
    have fusermount || missing+=(fuse3)
    /usr/bin/python3 -c 'import fusepy' 2>/dev/null || missing+=(python3-fusepy)
  fi
  compgen -G '/lib/ld-musl-*.so.1' >/dev/null || missing+=(musl)
  if [ ${#missing[@]} -gt 0 ]; then install_packages "${missing[@]}"; fi
  # Installed, the package would replace the busybox that the system boots with.
  if ! have_static_busybox; then with_lock busybox unpack_program busybox-static busybox; fi
}

# Installed, the package would start a registry that listens on every address.
ensure_registry() {
  if ! have docker-registry; then with_lock registry unpack_program docker-registry docker-registry; fi
}

have_static_busybox() { have busybox && ! ldd "$(command -v busybox)" 2>/dev/null | grep -q '=>'; }

# unpack_program PACKAGE PROGRAM: takes one program out of a Debian package.
unpack_program() {
  local scratch=$dev_cache/$1.partial
  is_debian || die "$2, as in Debian's package $1, is not on PATH" "Install it, then run this again."
  rm -rf "$scratch"
  mkdir -p "$scratch" "$dev_cache/bin"
  (
    cd "$scratch" || exit
    if ! apt-get -qq download "$1" 2>/dev/null; then
      ask_to "refresh the package lists"
      refresh_package_lists
      apt-get -qq download "$1"
    fi
    dpkg-deb --extract "$1"_*.deb .
    find . -type f -path "*/bin/$2" -exec mv {} "$dev_cache/bin/$2" \;
  )
  rm -rf "$scratch"
  hash -r
}

# install_conda_packages WHAT PREFIX REMEDY PACKAGE...: once, from conda-forge. Hold a lock for it.
install_conda_packages() {
  local what=$1 prefix=$2 remedy=$3
  if [ -e "$prefix/ready" ]; then return; fi
  have micromamba || die "$what comes from conda-forge, and there is no micromamba" "$remedy"
  say "Installing $what in $prefix (once)"
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${@:4}" >&2
  touch "$prefix/ready"
}

have_compose() {
  docker compose version >/dev/null 2>&1 || docker-compose version --short 2>/dev/null | grep -qv '^1\.'
}

ensure_compose() {
  if have_compose; then return; fi
  if have micromamba; then
    with_lock compose install_compose
  elif apt-cache show docker-compose-v2 >/dev/null 2>&1; then
    install_packages docker-compose-v2
  fi
  have_compose || die "there is no Docker Compose of version 2 or newer" \
    "Install it, or install micromamba, then run this again."
}

# Only Harbor needs buildx. The newest build of it reports no version, which Compose refuses.
install_compose() {
  local prefix=$dev_cache/compose-2.33.0
  install_conda_packages "Docker Compose" "$prefix" "Install micromamba, then run this again." \
    docker-compose=2.33.0 docker-buildx=0.17.0
  mkdir -p "$dev_cache/bin"
  ln -sf "$prefix/bin/docker-buildx" "$prefix/bin/docker-compose" "$dev_cache/bin"
  hash -r
}

python_tools_are_ready() { [ -e "$python_tools/ready" ] && "$python_tools/bin/python" -c ''; }

# Also keeps Harbor from sending telemetry and from fetching prices.
ensure_python_tools() {
  if ! python_tools_are_ready; then with_lock linters install_python_tools; fi
  export HARBOR_TELEMETRY=0 LITELLM_LOCAL_MODEL_COST_MAP=True
}

# An environment cannot be moved into place, so a mark that is written last says that it is whole.
install_python_tools() {
  if python_tools_are_ready; then return; fi
  say "Installing ruff, mypy and Harbor in $python_tools (once)"
  rm -rf "$python_tools"
  create_python_environment
  "$python_tools/bin/python" -m pip install --quiet --root-user-action=ignore \
    --requirement "$requirements" >&2
  touch "$python_tools/ready"
}

# Harbor needs Python 3.12.
create_python_environment() {
  local python
  for python in python3 python3.14 python3.13 python3.12; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
      create_venv "$python" "$python_tools"
      return
    fi
  done
  if have micromamba; then
    micromamba create --quiet --yes --prefix "$python_tools" --channel conda-forge python=3.13 pip >&2
    return
  fi
  local uv=uv
  if ! have uv; then
    uv=$dev_cache/uv/bin/uv
    create_venv python3 "$dev_cache/uv"
    "$dev_cache/uv/bin/python" -m pip install --quiet uv >&2
  fi
  UV_PYTHON_INSTALL_DIR=$dev_cache/uv-pythons "$uv" venv --quiet --seed --python 3.13 "$python_tools" ||
    die "uv cannot provide Python 3.13" "Install Python 3.12 or newer, or micromamba, then run this again."
}

create_venv() {
  "$1" -c 'import ensurepip' 2>/dev/null || install_packages "$1-venv"
  "$1" -m venv --clear "$2"
}
