# shellcheck shell=bash
# Runs in the machine of vm-engine.sh. Stops its engine, and puts the one named $1 at /run/engine.sock.

as_user() { setpriv --reuid user --regid user --init-groups env XDG_RUNTIME_DIR=/run/user/1000 "$@"; }

# Under emulation, dockerd can give up on containerd before that has started.
start=(systemd-run --quiet --collect --unit engine -p Delegate=yes -p TasksMax=infinity -p Restart=on-failure)
containerd_store=(--feature containerd-snapshotter=true)

if [ "$(cat /run/engine.name 2>/dev/null)" = "$1" ]; then exit; fi
as_user systemctl --user stop engine.service 2>/dev/null
systemctl stop engine.service 2>/dev/null
case $1 in
  *rootless) loginctl enable-linger user && systemctl start user@1000.service ;;
esac
case $1 in
  docker)
    socket=/run/docker.sock
    "${start[@]}" dockerd "${containerd_store[@]}"
    ;;
  gvisor)
    socket=/run/docker.sock
    # This runsc takes every network namespace of a recent kernel for the machine's own, and then
    # refuses to set up its own network stack. With `host` it uses the container's namespace.
    echo '{"default-runtime": "runsc", "runtimes": {"runsc":
      {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=host"]}}}' >/run/gvisor.json
    "${start[@]}" dockerd "${containerd_store[@]}" --config-file /run/gvisor.json
    ;;
  rootless)
    socket=/run/user/1000/docker.sock
    as_user "${start[@]}" --user /usr/share/docker.io/contrib/dockerd-rootless.sh "${containerd_store[@]}"
    ;;
  podman)
    socket=/run/podman.sock
    "${start[@]}" podman system service --time 0 "unix://$socket"
    ;;
  podman-rootless)
    socket=/run/user/1000/podman.sock
    as_user "${start[@]}" --user podman system service --time 0 "unix://$socket"
    ;;
esac
ln -sfn "$socket" /run/engine.sock
echo "$1" >/run/engine.name
