"""Gives Django's stand-in a history as large as Django's own.

    history.py DATA BASE_IMAGE CACHE INSTANCE_ID... > rows.jsonl

As standins.py, but the images are standin-history/<id>, and all have the same files. The history
is made up from a fixed seed, and kept in the folder CACHE. Its base commit has the stand-in's real
tree. Later commits and their tags are in the same pack, as in an official image, and a file's
older versions are stored as changes to its newer ones, as in a clone.
"""

import json
import random
import shutil
import subprocess
import sys
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

import standins
from standins import run

TREE_OF = "django__django-16595"
SEED = 1
COMMITS = 33_000
BASE = 31_000
OBJECTS = 550_000
COMMITS_PER_TAG = 75
# This brings the pack to about 280 MB, a little above Django's.
MOST_LINES_PER_EDIT = 200
EDITED = (".py", ".txt", ".html", ".po")
FIRST_DATE = 1_121_000_000
SECONDS_PER_COMMIT = 18_000
AUTHOR = "standin <standin@example.invalid>"

DOCKERFILE = """FROM {image}
RUN rm -r .git/objects .git/refs .git/logs .git/index
COPY objects .git/objects
COPY packed-refs .git/
RUN mkdir .git/refs && git reset -q && git diff --quiet
RUN git -c user.name=standin -c user.email=standin@example.invalid commit -qm {name} --allow-empty
"""


@dataclass
class File:
    mode: int
    content: bytes


def read_tree(image: str) -> dict[str, File]:
    command = ["docker", "run", "--rm", "--network", "none", image, "git", "archive", "v1"]
    files = {}
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as docker,
        tarfile.open(fileobj=docker.stdout, mode="r|") as archive,
    ):
        for entry in archive:
            if entry.issym():
                files[entry.name] = File(0o120000, entry.linkname.encode())
            elif content := archive.extractfile(entry):
                files[entry.name] = File(0o100755 if entry.mode & 1 else 0o100644, content.read())
    return files


def plan_commits(rng: random.Random, files: dict[str, File]) -> dict[str, set[int]]:
    """For each path, the commits that write it. A few files get most of the changes."""
    paths = [path for path in files if path.endswith(EDITED) and files[path].content]
    rng.shuffle(paths)
    commits_of: dict[str, set[int]] = defaultdict(set)
    written: set[tuple[int, PurePosixPath]] = set()
    turn = 0
    while COMMITS + len(written) < OBJECTS:
        commit = turn if turn < COMMITS else rng.randrange(COMMITS)
        path = paths[int(len(paths) * rng.random() ** 2)]
        commits_of[path].add(commit)
        written.update((commit, it) for it in (PurePosixPath(path), *PurePosixPath(path).parents))
        turn += 1
    for path in files:
        if min(commits_of[path], default=COMMITS) > BASE:
            commits_of[path].add(0)
    return commits_of


def edits(rng: random.Random, content: bytes, corpus: list[bytes]) -> Iterator[bytes]:
    """Endless versions of the content, each made from the one before."""
    lines = content.splitlines(keepends=True)
    while True:
        start, count = rng.randrange(len(lines)), rng.randint(1, MOST_LINES_PER_EDIT)
        lines[start : start + count] = rng.choices(corpus, k=count)
        yield b"".join(lines)


def write_history(out: IO[bytes], files: dict[str, File]) -> None:
    """In the language of git fast-import, which stores each blob as a change to the one before."""

    def put(heading: str, data: bytes) -> None:
        out.write(b"%s\ndata %d\n%s\n" % (heading.encode(), len(data), data))

    rng = random.Random(SEED)
    sources = (file.content for path, file in files.items() if path.endswith(".py"))
    corpus = [line + b"\n" for source in sources for line in source.splitlines()]
    changes: dict[int, list[str]] = defaultdict(list)
    mark = 0
    for path, commits in plan_commits(rng, files).items():
        file = files[path]
        later, earlier = edits(rng, file.content, corpus), edits(rng, file.content, corpus)
        versions = [next(later) for commit in commits if commit > BASE][::-1] + [file.content]
        for index, commit in enumerate(sorted(commits, reverse=True)):
            mark += 1
            put(f"blob\nmark :{mark}", versions[index] if index < len(versions) else next(earlier))
            changes[commit].append(f"M {file.mode:o} :{mark} {path}\n")

    for commit in range(COMMITS):
        mark += 1
        signature = f"{AUTHOR} {FIRST_DATE + commit * SECONDS_PER_COMMIT} +0000"
        heading = f"commit refs/heads/future\nmark :{mark}\ncommitter {signature}"
        put(heading, b"Change %d\n\n%s" % (commit, b"".join(rng.choices(corpus, k=4))))
        out.write("".join(changes[commit]).encode())
        if commit % COMMITS_PER_TAG == 0:
            put(f"tag r{commit}\nfrom :{mark}\ntagger {signature}", b"A release\n")
        if commit == BASE:
            out.write(b"reset refs/heads/main\nfrom :%d\n" % mark)
    out.write(b"done\n")


def generate(image: str, folder: Path) -> None:
    print(f"==> Making a history of {COMMITS} commits in {folder} (once)", file=sys.stderr)
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    run("git", "init", "--quiet", "--bare", "--template=", str(draft))
    git = ("git", "--git-dir", str(draft))
    with subprocess.Popen([*git, "fast-import", "--quiet", "--done"], stdin=subprocess.PIPE) as it:
        assert it.stdin
        write_history(it.stdin, read_tree(image))
    if it.returncode:
        sys.exit("error: git could not import the history")
    run(*git, "pack-refs", "--all")
    draft.rename(folder)


def main(data: str, base: str, cache: str, *instances: str) -> None:
    published = standins.read_rows(Path(data))
    small = standins.stand_in(published[TREE_OF], base)["image"]
    tree = standins.git_hash(small, "v1^{tree}")
    history = Path(cache, f"{tree:.12}-{SEED}-{COMMITS}-{BASE}-{OBJECTS}-{MOST_LINES_PER_EDIT}")
    if not history.exists():
        generate(small, history)
    commit = run("git", "--git-dir", str(history), "rev-parse", "main")
    for name in instances:
        image = f"standin-history/{name}:{commit[:12]}"
        if not run("docker", "images", "--quiet", image):
            (history / "Dockerfile").write_text(DOCKERFILE.format(image=small, name=name))
            run("docker", "build", "--quiet", "--network", "none", "--tag", image, str(history))
        print(json.dumps(standins.with_image(published[name], image, commit)))


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
