# shellcheck shell=bash
# What the scripts for virtual machines share. They set `dir`, where qemu.pid and the log are.
: "${dir:?}"

patience=1800

# The argument is the name of a pid file.
is_running() { [ -f "$dir/$1" ] && grep -qaF "$dir" "/proc/$(cat "$dir/$1")/cmdline"; } 2>/dev/null

# wait_for WHAT COMMAND...
wait_for() {
  local deadline=$((SECONDS + patience))
  until "${@:2}" >/dev/null 2>&1; do
    if [ "$SECONDS" -ge "$deadline" ] || ! is_running qemu.pid; then
      echo "$1 did not start; see $dir/log" >&2
      exit 1
    fi
    sleep 3
  done
}

# Offers the engine at that port as docker.sock, so that bench talks to it as to one on its own machine.
connect_engine() {
  if ! is_running socat.pid; then
    setsid socat -b 262144 -t "$patience" "UNIX-LISTEN:$dir/docker.sock,unlink-early,fork,backlog=128" \
      "TCP:127.0.0.1:$1,nodelay" </dev/null >/dev/null 2>&1 &
    echo $! >"$dir/socat.pid"
  fi
  wait_for "the engine" timeout 60 docker --host "unix://$dir/docker.sock" version
}

stop_machine() {
  local name
  for name in socat.pid qemu.pid; do
    if is_running "$name"; then kill "$(cat "$dir/$name")"; fi
  done
  while is_running qemu.pid; do sleep 0.2; done
}
