# shellcheck shell=bash
# SWE-bench's official harness and real rows, to compare bench with.
# shellcheck source=grader.sh
. "$(dirname "${BASH_SOURCE[0]}")/grader.sh"

swe_data=${BENCH_SWE_DATA:-$checkout/../shared/data/swe}
swe_python=$dev_cache/swebench-$official_version/bin/python

ensure_official_harness() {
  [ -d "$swe_data/rows" ] || die "the real rows are not in $swe_data" \
    "Name their folder in BENCH_SWE_DATA. docs/development.md says what it holds."
  with_lock swebench install_official_harness
  export HF_HUB_OFFLINE=1
}

install_official_harness() {
  local dir=${swe_python%/bin/python}
  if [ -e "$dir/ready" ]; then return; fi
  say "Installing swebench $official_version in $dir (once)"
  create_venv python3 "$dir"
  "$swe_python" -m pip install --quiet --disable-pip-version-check "swebench==$official_version" >&2
  touch "$dir/ready"
}

# Arguments go to benches/swe.rs.
benchmark_swe() {
  local rows=$dev_cache/swe-benchmark.jsonl small=$dev_cache/swe-benchmark-small.jsonl
  ensure_official_harness
  # shellcheck disable=SC2154 # base-image.sh sets it
  "$swe_python" -B "$checkout/scripts/lib/swe/standins.py" "$swe_data" "$stand_in" \
    django__django-16595 >"$small"
  "$swe_python" -B "$checkout/scripts/lib/swe/history.py" "$swe_data" "$stand_in" \
    "$dev_cache/swe-history" django__django-16595 django__django-16642 >"$rows"
  run_benchmark swe --rows "$rows" --small-rows "$small" --python "$swe_python" "$@"
}
