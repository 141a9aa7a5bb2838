# shellcheck shell=bash
# Removes every git object that came after the base commit.
#
# Deleting refs and pruning leaves objects behind in kept packs, alternates and other corners. So
# each repository gets a new .git, which is given only what may stay.

export GIT_NO_REPLACE_OBJECTS=1 GIT_GRAFT_FILE=/dev/null/none

# Prints the commit that becomes HEAD. It has HEAD's files, as the image's setup commit changes
# some that the tests need, and no parent but the base commit, if there is one.
starting_commit() {
  local base=$1 head
  head=$(git rev-parse HEAD)
  if [ -z "$base" ]; then
    as_nobody commit-tree -m 'Set up the environment' "$head^{tree}"
  elif [ "$head" = "$base" ] || [ "$(git rev-parse "$head^@")" = "$base" ]; then
    echo "$head"
  else
    as_nobody commit-tree -m 'Set up the environment' -p "$base" "$head^{tree}"
  fi
}

# Prints the full hash of the commit, or nothing if HEAD does not descend from it.
ancestor_of_head() {
  local commit
  commit=$(git rev-parse -q --verify "$1^{commit}") || return 0
  if git merge-base --is-ancestor "$commit" HEAD; then echo "$commit"; fi
}

copy_settings() {
  local new=$1 entry
  { git config -z --local --get-regexp \
    '^(core\.(autocrlf|eol|filemode|symlinks|ignorecase)|user\..*|filter\..*|submodule\..*\.(url|active))$' ||
    true; } | while IFS= read -r -d '' entry; do
    git --git-dir="$new" config "${entry%%$'\n'*}" "${entry#*$'\n'}"
  done
  mkdir -p "$new/info" "$new/hooks"
  for entry in exclude attributes; do
    if [ -f "$(git rev-parse --git-path info/$entry)" ]; then
      cp "$(git rev-parse --git-path info/$entry)" "$new/info/"
    fi
  done
}

# Fills the empty repository NEW from the one in the current folder.
copy_history() {
  local new=$1 base=$2 head branch tags='' shallow commit
  head=$(starting_commit "$base")
  # Version tools read the tags of ancestors.
  [ -z "$base" ] || tags=$(git for-each-ref --merged "$base" --format='%(objectname) %(refname)' refs/tags)
  # Deltas between objects that stay are kept. A search for new ones takes long and saves little.
  printf '%s\n' "$head" ${tags:+"$tags"} | cut -d' ' -f1 |
    git -c pack.useBitmaps=false pack-objects -q --revs --window=0 --delta-base-offset \
      "$new/objects/pack/pack" >/dev/null
  shallow=$(git rev-parse --git-path shallow)
  if [ -f "$shallow" ]; then
    while read -r commit; do
      if git --git-dir="$new" cat-file -e "$commit" 2>/dev/null; then echo "$commit" >>"$new/shallow"; fi
    done <"$shallow"
  fi
  [ -z "$tags" ] || echo "$tags" >"$new/packed-refs"
  branch=$(git symbolic-ref -q HEAD) || branch=refs/heads/main
  git --git-dir="$new" symbolic-ref HEAD "$branch"
  git --git-dir="$new" -c core.logAllRefUpdates=false update-ref "$branch" "$head"
  git --git-dir="$new" read-tree HEAD
}

# Prints where the current repository keeps objects, which may be outside its folder.
object_stores() {
  readlink -f "$(git rev-parse --git-common-dir)"
  git -c core.quotePath=false count-objects -v | sed -n 's/^alternate: //p'
}

# Fails unless the repository holds only the base commit's history and one commit above it.
check_history() {
  local base=$1 later stored reachable
  later=$(git rev-list --count --all --reflog ${base:+"^$base"})
  [ "$later" -le 1 ] || die "$PWD still has $later commits after the base commit"
  [ "$(object_stores | wc -l)" = 1 ] || die "$PWD still borrows git objects"
  stored=$(git count-objects -v | sed -nE 's/^(count|in-pack): //p' | paste -sd+ -)
  stored=$((stored))
  reachable=$(git rev-list --objects --all | wc -l)
  [ "$stored" = "$reachable" ] || die "$PWD stores $stored git objects, but its history has $reachable"
  [ -z "$(git remote)" ] || die "$PWD still has a remote"
}

# Does the repository in ROOT and all inside it, such as submodules, whose base is their own HEAD.
remove_later_history() {
  local root=$1 named_base=$2 scratch dot_git store i folders=() bases=()
  scratch=$(mktemp -d)
  find "$root/" -name .git -prune -print0 >"$scratch/found"
  # All are copied before any is deleted, since a submodule's objects are in its parent's .git.
  while IFS= read -r -d '' dot_git; do
    cd "$(dirname "$dot_git")" || return
    git rev-parse --resolve-git-dir .git >/dev/null 2>&1 || continue # a test's fixture, say
    i=${#folders[@]}
    folders[i]=$PWD bases[i]=''
    git init -q --template= "$scratch/$i"
    copy_settings "$scratch/$i/.git"
    object_stores >>"$scratch/stores"
    git rev-parse -q --verify HEAD >/dev/null || continue
    if [ "$PWD" -ef "$root" ]; then
      bases[i]=$(ancestor_of_head "$named_base")
      [ -n "${bases[i]}" ] || echo "note: HEAD has no ancestor '$named_base', so no history is kept" >&2
    else
      bases[i]=$(git rev-parse HEAD)
    fi
    copy_history "$scratch/$i/.git" "${bases[i]}"
  done <"$scratch/found"
  [ ${#folders[@]} -gt 0 ] || die "git cannot read the repository in $root"

  while IFS= read -r store; do rm -rf "$store"; done <"$scratch/stores"
  for i in "${!folders[@]}"; do
    rm -rf "${folders[i]}/.git"
    mv "$scratch/$i/.git" "${folders[i]}/.git"
  done
  for i in "${!folders[@]}"; do
    cd "${folders[i]}" || return
    git update-index -q --refresh >/dev/null || true
    chown -R "$(stat -c %u:%g .)" .git
    check_history "${bases[i]}"
  done
  cd "$root" && rm -r "$scratch"
}
