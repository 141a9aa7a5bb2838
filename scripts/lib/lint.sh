# shellcheck shell=bash
# Every linter, over every file of its language. Runs in the checkout's root.
# shellcheck source=tools.sh
[ -n "${python_tools:-}" ] || . "$(dirname "${BASH_SOURCE[0]}")/tools.sh"

project_files() {
  if [ -e .git ]; then
    git ls-files -z --cached --others --exclude-standard | tr '\0' '\n'
  else
    find . \( -path ./target -o -path ./jobs \) -prune -o -type f -print | cut -c3-
  fi
}

is_shell() { [[ $1 == *.sh ]] || awk '{ exit !/^#!.*[\/ ](ba)?sh( |$)/ }' "$1"; }

lint() {
  local files file python=() typed=() shell=()
  files=$(project_files)
  while IFS= read -r file; do
    [ -s "$file" ] || continue
    case $file in
      tests/fixtures/verdict-tasks/*) ;; # as others would write them
      tasks/*.py | */fixtures/*.py | */test_*.py) python+=("$file") ;;
      *.py) python+=("$file") typed+=("$file") ;;
      tests/fixtures/fault-tasks/*) ;; # broken on purpose
      *) if is_shell "$file"; then shell+=("$file"); fi ;;
    esac
  done <<<"$files"

  say rustfmt
  cargo fmt --check
  say "ruff, on ${#python[@]} files"
  # Its cache would land in swe/, which cargo watches, and so cause a second build.
  "$python_tools/bin/ruff" check --no-cache "${python[@]}"
  "$python_tools/bin/ruff" format --no-cache --diff "${python[@]}"
  say "mypy, on ${#typed[@]} files"
  "$python_tools/bin/mypy" --strict "${typed[@]}"
  say "shellcheck, on ${#shell[@]} files"
  shellcheck "${shell[@]}"
  say clippy
  cargo clippy --locked --all-targets -- -D warnings
  # What scripts/quickstart builds.
  cargo clippy --locked --bin bench --no-default-features -- -D warnings
}
