# shellcheck shell=bash
# Makes sure that a Docker engine answers.
# shellcheck source=common.sh
[ -n "${checkout:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/common.sh"

engine_log=/var/log/bench-dockerd.log
engine_start_seconds=90

# A hung engine accepts a connection and never answers it.
probe_engine() {
  if have timeout; then timeout 10 docker version; else docker version; fi
}

engine_answers() { probe_engine >/dev/null 2>&1; }

engine_refuses_us() { [ -S /run/docker.sock ] && [ ! -w /run/docker.sock ]; }

# The arguments are the calling script's own, in case it has to start again with a new group.
ensure_engine() {
  if engine_answers; then return; fi

  local context=${DOCKER_HOST:-$(docker context show 2>/dev/null || echo default)}
  if [ "$context" != default ]; then
    have docker || die "the docker command is missing" "Install Docker's client, then run this again."
    probe_engine >/dev/null || true
    die "the engine that you chose ($context) does not answer" \
      "Start it. To use this machine's own, unset DOCKER_HOST and run 'docker context use default'."
  fi
  is_debian || die "no Docker engine answers" \
    "Install and start Docker Engine (https://docs.docker.com/engine/install/) or, on macOS," \
    "Docker Desktop or Colima. 'docker version' must work without sudo."

  with_lock engine start_engine
  if engine_refuses_us; then restart_in_docker_group "$@"; fi
}

start_engine() {
  if ! have docker; then install_engine; fi
  if engine_answers; then return; fi

  if engine_is_live; then
    say "Waiting for the Docker engine that is already running"
    if wait_for_engine engine_is_live; then return; fi
    # One that was only shutting down is gone by now.
    if engine_is_live; then
      if systemd_has_docker; then show_service_log; fi
      die "a Docker engine is running but does not answer" \
        "Look at its log, or restart it. It has been left as it is."
    fi
  fi

  if ! have dockerd; then install_engine; fi
  if systemd_has_docker; then start_with_systemd; else start_in_background; fi
}

engine_is_live() { is_listening /run/docker.sock || pid_file_names /run/docker.pid dockerd; }

systemd_has_docker() { [ -d /run/systemd/system ] && systemctl cat docker.service >/dev/null 2>&1; }

# The arguments, if any, come before the command.
show_service_log() { "$@" journalctl --unit docker.service --lines 30 --no-pager >&2 || true; }

install_engine() {
  local packages=(docker.io iptables ca-certificates)
  # Where the kernel enforces AppArmor, no container starts without its tools.
  if grep -qs Y /sys/module/apparmor/parameters/enabled; then packages+=(apparmor); fi
  if ! have dockerd; then install_packages "${packages[@]}"; fi
  # Since Debian 13 the client is a package of its own.
  if ! have docker; then install_packages docker-cli; fi
}

start_with_systemd() {
  ask_to "start the Docker service"
  if as_root systemctl start docker.service && wait_for_engine true; then return; fi
  show_service_log as_root
  die "the Docker service did not start" "The end of its log is above."
}

start_in_background() {
  local pid
  ask_to "start dockerd in the background (log: $engine_log)"
  remove_stale_engine_files
  pid=$(
    clear_provider_variables
    # shellcheck disable=SC2016 # the inner shell expands these
    as_root sh -c 'cd /; setsid dockerd </dev/null >"$1" 2>&1 & echo $!' sh "$engine_log" 9>&-
  )
  if wait_for_engine is_alive "$pid"; then return; fi
  as_root tail -n 30 "$engine_log" >&2 || true
  die "dockerd did not start" "The end of its log, $engine_log, is above."
}

# Waits for an answer for as long as the given command succeeds.
wait_for_engine() {
  local deadline=$((SECONDS + engine_start_seconds))
  while [ "$SECONDS" -lt "$deadline" ] && "$@"; do
    if engine_answers; then return 0; fi
    if engine_refuses_us && is_listening /run/docker.sock; then return 0; fi
    sleep 0.25
  done
  return 1
}

# After a kill, dockerd takes any process with the old number for itself or for containerd, and any
# file at the system containerd's address for a live one. Called only when no dockerd runs; a
# containerd may, and keeps its files.
remove_stale_engine_files() {
  local socket
  as_root rm -f /run/docker.pid /run/docker.sock
  for socket in /run/docker/containerd/containerd.sock /run/containerd/containerd.sock; do
    if ! is_listening "$socket"; then
      as_root rm -f "$socket" "$socket.ttrpc" "${socket%.sock}.pid"
    fi
  done
}

# The kernel lists a socket under the name it was bound to, and /var/run is /run.
is_listening() {
  awk -v path="$1" '$4 == "00010000" && ($8 == path || $8 == "/var" path) { found = 1 }
    END { exit !found }' /proc/net/unix
}

is_alive() { grep -qs '^State:[[:space:]]*[^ZX[:space:]]' "/proc/$1/status"; }

pid_file_names() {
  local pid
  pid=$(cat "$1" 2>/dev/null) && is_alive "$pid" && grep -qsx "$2" "/proc/$pid/comm"
}

# A new group reaches only new logins, but sg gives it to one command at once.
restart_in_docker_group() {
  local user word command=exec quote="'\\''"
  user=$(id -un)
  case " $(id -nG) " in
    *" docker "*) die "$user may not use /run/docker.sock" "Give the group docker access to it." ;;
  esac
  case " $(id -nG "$user") " in
    *" docker "*) ;;
    *)
      ask_to "add $user to the group docker, which is as powerful as root"
      as_root usermod --append --groups docker "$user"
      ;;
  esac
  have sg || die "this login does not have the group docker yet" "Log in anew, then run this again."
  for word in "$BASH" "$0" "$@"; do command="$command '${word//\'/$quote}'"; done
  # With exec, the script's trap could not end the jobs that it has started.
  sg docker -c "$command"
  exit
}
