# shellcheck shell=bash
# scripts/benchmark quickstart [SECONDS]: times scripts/quickstart up to its first result, and then
# a release build, each from nothing. SECONDS stands in for a release build that was timed before.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/bench-quickstart.XXXXXX")
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT
cd "$scratch" || exit
cargo fetch --locked --manifest-path "$checkout/Cargo.toml"

# bench knows an image by its files, so a file of this run's own has each task's built again.
cp -R "$checkout/tasks" tasks
for dockerfile in tasks/*/environment/Dockerfile; do
  sed -i.old "1a\\
ENV QUICKSTART=${scratch##*.}" "$dockerfile"
done

SECONDS=0
CARGO_TARGET_DIR=$scratch/quick BENCH_CACHE_DIR=$scratch/cache \
  "$checkout/scripts/quickstart" --path tasks --job-name first --remove-images \
  --image-map python:3.12-bookworm=local/base:1 &
job=$!
until compgen -G 'jobs/first/*/result.json' >/dev/null; do
  kill -0 "$job" 2>/dev/null || die "scripts/quickstart ended with no result" "Its output is above."
  sleep 1
done
first=$SECONDS
wait "$job"
whole=$SECONDS

release=${1:-}
if [ -z "$release" ]; then
  SECONDS=0
  CARGO_TARGET_DIR=$scratch/release executable_of build --release >/dev/null
  release=$SECONDS
fi
echo "First result: $first s. Whole job: $whole s. Release build: $release s."
awk -v first="$first" -v release="$release" 'BEGIN {
  printf "The first result takes %.2f of the release build. The target is at most 0.33.\n", first / release
  exit first * 3 > release
}'
