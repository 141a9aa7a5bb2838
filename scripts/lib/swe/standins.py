"""Makes real instances runnable without Docker Hub or GitHub.

    standins.py DATA BASE_IMAGE INSTANCE_ID... > rows.jsonl

For each instance this builds the image standin/<id> from a source release that is close enough
to the base commit, and prints the official row with only the image and the commit hash changed.
DATA is the folder with the rows. BASE_IMAGE needs Debian 12's Python 3.11 and git.

Like an official image, the stand-in has a setup commit above the base commit. It also leaks the
fix, as official images did: the branch `future` and the tag `v99` hold the gold patch.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

TOOLS = "pip==24.0 setuptools==68.0.0 wheel==0.41.3"
PYTEST = "pytest==7.3.0 pluggy==1.0.0 iniconfig==2.0.0 packaging==23.1"
JINJA = "Jinja2==3.1.2 MarkupSafe==2.1.3"

# repo -> (source release, pinned dependencies, shell run in the unpacked tree)
RELEASES = {
    "pallets/flask": (
        "Flask==2.3.0",
        f"Werkzeug==2.3.7 blinker==1.6.2 itsdangerous==2.1.2 click==8.1.3 {JINJA} {PYTEST}",
        "git apply -R /in/gold.patch /in/test.patch",  # this release already has the fix
    ),
    "pytest-dev/pytest": (
        "pytest==7.1.2",
        "attrs==23.1.0 iniconfig==2.0.0 packaging==23.1 pluggy==0.13.1 py==1.11.0 tomli==2.0.1 "
        "setuptools_scm==7.1.0 typing_extensions==4.12.2",
        "true",
    ),
    "django/django": (
        "Django==4.2",
        f"asgiref==3.8.1 sqlparse==0.5.1 tzdata==2024.2 PyYAML==6.0.2 {JINJA}",
        "true",
    ),
    "sympy/sympy": ("sympy==1.11.1", "mpmath==1.3.0", "install -D /in/sympy-test bin/test"),
    # This release has the fix too. It needs no install, and its build tool is not among the wheels.
    "amoffat/sh": (
        "sh==2.2.0",
        PYTEST,
        "git apply -R /in/gold.patch /in/test.patch; install=true\n"
        "echo '. /opt/miniconda3/bin/activate' >> /root/.bashrc",
    ),
}

# SWE-bench-Live's sample row comes without these.
ASYNC_TESTS = "tests/sh_test.py::FunctionalTests::test_async"
LIVE_TESTS = {
    "test_cmds": ["SH_TESTS_RUNNING=1 python -m pytest -rA -k async"],
    "log_parser": "pytest",
    "FAIL_TO_PASS": [f"{ASYNC_TESTS}_return_cmd"],
    "PASS_TO_PASS": [ASYNC_TESTS + ending for ending in ("", "_exc", "_iter", "_iter_exc")],
}

SYMPY_TEST = """#!/usr/bin/env python
import sys, sympy
paths = [word for word in sys.argv[1:] if not word.startswith("-")]
sys.exit(0 if sympy.test(*paths, verbose=True, colors=False, subprocess=False) else 1)
"""

SETUP = """set -eu
python3 -m venv --without-pip /opt/venv
mkdir -p /opt/miniconda3/bin
printf 'export PATH=/opt/venv/bin:$PATH\\nconda() {{ :; }}\\n' > /opt/miniconda3/bin/activate
. /opt/miniconda3/bin/activate
python /wheels/pip-24.0-py3-none-any.whl/pip -q install {tools} {pins}
tar xf /in/*.tar.gz --strip-components=1 --no-same-owner
install='python -m pip -q install -e .'
{prepare}
$install
git init -q -b main
printf '__pycache__/\\n*.pyc\\n.pytest_cache/\\nbuild/\\n' >> .git/info/exclude
commit() {{ git -c user.name=standin -c user.email=standin@example.invalid commit -qm "$@"; }}
git add -A && commit base && git tag v1
git checkout -qb future && git apply --index /in/gold.patch && commit 'the fix' && git tag v99
git checkout -q main && commit setup --allow-empty
"""

DOCKERFILE = """FROM {base}
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels PIP_NO_BUILD_ISOLATION=0 PIP_DISABLE_PIP_VERSION_CHECK=1
ENV SETUPTOOLS_SCM_PRETEND_VERSION=7.1.2
COPY wheels /wheels
COPY in /in
WORKDIR /testbed
RUN bash /in/setup.sh && rm -r /in
"""


def run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def download(into: Path, *arguments: str) -> None:
    pip = (sys.executable, "-m", "pip", "download", "--disable-pip-version-check")
    run(*pip, "--no-deps", "--dest", str(into), *arguments)


def build(base: str, image: str, repo: str, patch: str, test_patch: str) -> None:
    release, pins, prepare = RELEASES[repo]
    with tempfile.TemporaryDirectory() as folder:
        context = Path(folder)
        wheels = ("--only-binary", ":all:", "--python-version", "3.11")
        download(context / "wheels", *wheels, *TOOLS.split(), *pins.split())
        download(context / "in", "--no-binary", release.split("==")[0], release)
        (context / "in/gold.patch").write_text(patch)
        (context / "in/test.patch").write_text(test_patch)
        (context / "in/sympy-test").write_text(SYMPY_TEST)
        (context / "in/setup.sh").write_text(SETUP.format(tools=TOOLS, pins=pins, prepare=prepare))
        (context / "Dockerfile").write_text(DOCKERFILE.format(base=base))
        run("docker", "build", "--quiet", "--network", "none", "--tag", image, folder)


def read_rows(data: Path) -> dict[str, dict[str, Any]]:
    with gzip.open(data / "rows/verified-500-v5.jsonl.gz", "rt") as lines:
        rows = [json.loads(line) for line in lines]
    live = json.loads((data / "live/amoffat__sh-744.unvalidated.jsonl").read_text())
    return {row["instance_id"]: row for row in [*rows, live | LIVE_TESTS]}


def stand_in(row: dict[str, Any], base: str) -> dict[str, Any]:
    image = f"standin/{row['instance_id']}"
    if not run("docker", "images", "--quiet", image):
        build(base, image, row["repo"], row["patch"], row["test_patch"])
    return with_image(row, image, git_hash(image, "v1"))


def with_image(row: dict[str, Any], image: str, commit: str) -> dict[str, Any]:
    if "eval_script" not in row:
        return row | {"docker_image": image, "base_commit": commit}
    script = row["eval_script"].replace(row["base_commit"], commit)
    return row | {"image": image, "base_commit": commit, "eval_script": script}


def git_hash(image: str, name: str) -> str:
    return run("docker", "run", "--rm", "--network", "none", image, "git", "rev-parse", name)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    published = read_rows(Path(sys.argv[1]))
    for instance in sys.argv[3:]:
        print(json.dumps(stand_in(published[instance], sys.argv[2])))
