"""The agent's image: no later history in it, and the patch that comes out of it."""

import random
import shlex
import unittest
import uuid

from swe_testing import (
    BASE,
    F2P,
    GOLD,
    IMAGE,
    MAKE_REPOSITORY,
    TEST_PATCH,
    Container,
    diff,
    docker,
    instance_json,
    scratch,
    write_task,
)

PREPARE = f"/opt/swe/prepare/agent.sh swe-bench /testbed {BASE}\n"
CAPTURE = "bash /opt/swe/capture.sh\n"
# Commits the answer on a branch, and comes back.
PLANT = """
plant() {
    git checkout -qb future && echo THE_ANSWER > answer && git add answer && git commit -qm fix
    git tag -a v99 -m later && git checkout -q -
}
"""
# Looks in every object store on the machine, however its objects are packed.
FIND_ANSWER = """
find /testbed /elsewhere -type d -name objects 2>/dev/null | while read -r store; do
    GIT_OBJECT_DIRECTORY=$store git --git-dir=/opt/probe cat-file --batch --batch-all-objects
done | grep -ac THE_ANSWER || true
"""


class AgentImage(unittest.TestCase):
    def start(self, script, root="/testbed"):
        self.box = Container(self)
        self.box.install()
        self.box.sh(
            "git init -q --bare /opt/probe; mkdir /elsewhere" + MAKE_REPOSITORY + PLANT + script,
            root,
        )

    def sh(self, script):
        return self.box.sh("cd /testbed\n" + script)


class History(AgentImage):
    def remove_answer(self):
        self.assertNotEqual(self.sh(FIND_ANSWER), "0")
        self.sh(PREPARE)
        self.assertEqual(self.sh(FIND_ANSWER), "0")
        self.sh("git fsck --strict")

    def test_refs_packs_and_logs_go_and_the_past_stays(self):
        self.start("""
            git tag -a v1 -m first && git tag light && plant
            git remote add origin /nowhere && git update-ref refs/remotes/origin/main future
            git notes add -m THE_ANSWER && git rev-parse future > .git/ORIG_HEAD
            echo THE_ANSWER >> calc.py && git stash -q
            git gc -q && for pack in .git/objects/pack/*.pack; do touch "${pack%.pack}.keep"; done
            echo setup > tox.ini && git add -A && git commit -qm setup && git rev-parse HEAD > /head
            git replace "$(git rev-parse HEAD:tox.ini)" "$(git rev-parse future:answer)"
            echo local >> .git/info/exclude && touch local
        """)
        self.remove_answer()
        self.assertEqual(self.sh("git rev-parse HEAD"), self.sh("cat /head"))
        refs = self.sh("git for-each-ref --format='%(refname:short)'; git remote; git status -s")
        self.assertEqual(refs.split(), ["main", "light", "v1"])
        self.assertRegex(self.sh("git describe"), "^v1-1-")
        self.assertEqual(
            self.sh("ls /opt/swe; grep -rl future .git || true").split(),
            ["capture.sh", "root", "start", "workdir"],
        )

    def test_alternates_and_submodules(self):
        self.start("""
            git clone -q . /library && (cd /library && plant) && plant
            cd / && mv /testbed /elsewhere/full && git clone -q --shared /elsewhere/full /testbed
            cd /testbed && git -c protocol.file.allow=always submodule -q add /library 'my lib'
            git commit -qm setup
        """)
        self.remove_answer()
        self.assertRegex(self.sh("git status -s; git submodule status"), f"^{BASE} my lib")

    def test_commits_between_base_and_head_are_squashed(self):
        self.start(
            "plant; git merge -q future; git rm -q answer; touch x; git add x; git commit -qm setup"
        )
        self.remove_answer()
        self.assertEqual(
            self.sh("git rev-parse HEAD^; git status -s; git ls-files x").split(), [BASE, "x"]
        )

    def test_unknown_base_leaves_no_history(self):
        self.start(
            "git commit -q --amend -m THE_ANSWER; git reflog expire --expire=now --all; git gc -q --prune=now"
        )
        self.remove_answer()
        self.assertEqual(self.sh("git rev-list --count --all; git status -s"), "1")

    def test_shallow_clone_with_detached_head(self):
        self.start("""
            git commit -q --allow-empty -m second && plant && cd / && mv /testbed /full
            git clone -q --depth 1 --no-single-branch file:///full /testbed
            git -C /testbed checkout -q --detach
        """)
        self.assertNotEqual(self.sh(FIND_ANSWER), "0")
        self.sh("/opt/swe/prepare/agent.sh live /testbed $(git rev-parse HEAD); git fsck")
        self.assertEqual(self.sh(FIND_ANSWER + "git log --format=%s").split(), ["0", "second"])

    def test_the_check_notices_what_is_left(self):
        self.start(":")
        check = f"die() {{ echo $1; exit; }}; . /opt/swe/prepare/history.sh; check_history {BASE}"
        self.assertEqual(self.sh(check), "")
        self.assertIn("stores", self.sh("echo x | git hash-object -w --stdin; " + check))
        self.assertIn("stores", self.sh("git repack -qadk; " + check))
        borrow = "echo /opt/probe/objects > .git/objects/info/alternates; "
        self.assertIn("borrows", self.sh(borrow + check))
        self.assertIn(
            "2 commits after",
            self.sh("for i in 1 2; do git commit -q --allow-empty -m $i; done; " + check),
        )

    def test_image_that_is_stuck_past_its_base_commit_fails_the_build(self):
        self.start("plant; git checkout -q future; echo local >> answer")
        prepare = PREPARE.replace("swe-bench", "beyondswe")
        self.assertRaisesRegex(AssertionError, "is past the base commit", self.sh, prepare)
        self.sh(f"echo 'git checkout -f {BASE}' > /opt/swe/prepare/pre_commands\n{prepare}")
        self.assertEqual(self.sh(FIND_ANSWER + "ls").split(), ["0", "calc.py", "tests"])

    def test_image_without_a_repository_fails_the_build(self):
        self.start("rm -rf .git")
        self.assertRaisesRegex(AssertionError, "expected one git repository", self.sh, PREPARE)


class Capture(AgentImage):
    def work(self, before, work, root="/testbed"):
        """Returns the captured paths, having checked that the patch recreates each of them."""
        self.start(f"{before}\ncp -a {root} /fresh\n{PREPARE}", root)
        self.sh(f"cd {root}\n{work}\n" + CAPTURE)
        listed = self.sh(f"""
            cd /fresh && rm -rf .git && [ -s /opt/swe/model.patch ] || exit 0
            export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
            git apply --whitespace=nowarn /opt/swe/model.patch
            state() {{ [ -L "$1" ] && readlink "$1" || {{ [ -f "$1" ] && cksum < "$1" && [ -x "$1" ] && echo x; }} || true; }}
            git apply --numstat -z /opt/swe/model.patch | cut -zf3- | while read -rd '' path; do
                [ "$(state "$path")" = "$(state "{root}/$path")" ] || echo "DIFFERS"
                echo "$path"
            done""")
        return sorted(set(listed.splitlines()))

    def test_no_work_is_an_empty_patch_even_in_a_dirty_tree(self):
        dirty = "echo x >> calc.py; touch untracked built.log; rm tests/test_one.py"
        self.assertEqual(self.work(dirty, "python3 -m compileall -q ."), [])
        self.assertEqual(self.sh("wc -c < /opt/swe/model.patch"), "0")

    def test_every_kind_of_change(self):
        paths = self.work(
            "touch tool old; mkdir folder; touch folder/a; echo 1 > same; git add -A; git commit -qm setup",
            r"""echo committed > committed; git add -A; git commit -qm mine
            printf 'no newline' >> calc.py; printf '\0\1\2' > binary; printf 'caf\351\n' > latin1
            printf 'a\r\n' > 'spaced é*.txt'; touch -- -empty; chmod +x tool; ln -s calc.py link
            rm old; mkdir old; touch old/new; rm -r folder tests; echo file > folder
            cp -p same /same; echo 2 > same; touch -r /same same
            touch ignored.log forced.log; git add -f forced.log; cp .git/index /index""",
        )
        expected = "-empty binary calc.py committed folder folder/a forced.log latin1 link old old/new same"
        self.assertEqual(paths, [*expected.split(), "spaced é*.txt", "tests/test_one.py", "tool"])
        self.sh("cmp .git/index /index; iconv -f UTF-8 -t UTF-16 /opt/swe/model.patch > /dev/null")

    def test_random_work_is_recreated_exactly(self):
        rng = random.Random(1)
        names = ["a", "b c", "é", "-d", "e*", 'f"', "g\\", "h\n", "i\t"]
        contents = ["", "x", r"x\n", r"x\r\ny\n", r"\0\1", r"\351\n", r"x \n\n", r"++ x\n-- y\n"]
        make_way = """way() {
            local folder=${1%/*}
            [ -d "$folder" ] && [ ! -L "$folder" ] || { rm -f "$folder" && mkdir "$folder"; }
            rm -rf "$1"
        }\n"""

        def steps(count):
            lines = []
            for _ in range(count):
                path = shlex.quote("/".join([".", *rng.choices(names, k=rng.choice([1, 2, 2, 2]))]))
                write = f"printf %b '{rng.choice(contents)}' > {path}"
                changes = [":", write, write, f"{write}; chmod +x {path}", f"ln -s a {path}"]
                lines.append(f"way {path}; {rng.choice(changes)}")
                if rng.random() < 0.05:
                    lines.append("git add -A; git commit -q --allow-empty -m work")
            return make_way + "\n".join(lines)

        self.start(f"{steps(60)}\ncp -a /testbed /start\n{PREPARE}")
        listing = "find . -name .git -prune -o ! -type d -printf '%p %y %m %l ' -type f -exec cksum {} ';' -o -printf '\\n' | grep . | sort"
        for _ in range(5):
            self.sh(f"""{steps(30)}\n{CAPTURE}
                rm -rf /fresh; cp -a /start /fresh; cd /fresh; git apply /opt/swe/model.patch
                diff <({listing}) <(cd /testbed; {listing})""")

    def test_agents_git_settings_have_no_effect(self):
        paths = self.work(
            "touch built.log",
            r"""printf 'x\r\n' >> calc.py; touch new; git update-index --assume-unchanged calc.py
            printf '#!/bin/sh\ntouch /ran\n' > /hook; chmod +x /hook; mkdir -p .git/hooks; cp /hook .git/hooks/post-index-change
            for scope in --local --global --system; do
                for setting in diff.noprefix=true color.ui=always core.autocrlf=true diff.external=/hook \
                    core.fsmonitor=/hook filter.f.clean=/hook core.excludesFile=/all; do
                    git config $scope "${setting%=*}" "${setting#*=}"
                done
            done
            echo '*' | tee /all > .git/info/exclude; rm .gitignore; touch .git/index.lock
            echo '* filter=f -diff' | tee .gitattributes > .git/info/attributes
            export GIT_DIR=/nowhere GIT_DIFF_OPTS=-u0""",
        )
        self.assertEqual(paths, [".gitattributes", ".gitignore", "calc.py", "new"])
        self.sh("[ ! -e /ran ]; grep -q '^ def one' /opt/swe/model.patch")

    def test_repository_one_level_down_whose_git_folder_is_gone(self):
        self.assertEqual(
            self.work(":", "echo x >> calc.py; rm -rf .git", "/testbed/calc"), ["calc.py"]
        )

    def test_files_in_inner_repositories_count(self):
        before = "git clone -q . /library; git -c protocol.file.allow=always submodule -q add /library lib"
        work = "echo x >> lib/calc.py; touch lib/new; git init -q own; touch own/file"
        self.assertEqual(self.work(before, work), ["lib/calc.py", "lib/new", "own/file"])

    def test_excluded_paths(self):
        work = r"""mkdir .claude; touch .claude/a NOTES.md NOTES.md.keep; echo x >> calc.py
            export BENCH_CAPTURE_EXCLUDE=$'./calc/.claude/\n\n/testbed/calc/NOTES.md\r\ncalc/calc.py\n/other'"""
        self.assertEqual(self.work(":", work, "/testbed/calc"), ["NOTES.md.keep"])

    def test_failure_leaves_no_patch(self):
        self.start(PREPARE + "cp -a /opt/swe/start /start")
        for damage in (
            "rm -r /opt/swe/start/objects/??",
            "cp -a /start/. /opt/swe/start; rm -r /testbed",
        ):
            self.sh(f"echo stale > /opt/swe/model.patch; {damage}")
            self.assertRaises(AssertionError, self.box.sh, CAPTURE)
            self.box.sh("[ ! -e /opt/swe/model.patch ]")

    def test_solution_is_captured_with_its_ignored_files(self):
        stub = "diff --git a/x.png b/x.png\nindex 1111111..2222222 100644\nBinary files a/x.png and b/x.png differ\n"
        gold = GOLD + diff("data.log", None, "x\n") + stub
        before = f"cat > /solution/gold.patch <<'EOF'\n{gold}EOF"
        self.assertEqual(self.work(before, "cd /; /solution/solve.sh"), ["calc.py", "data.log"])


class Dockerfiles(unittest.TestCase):
    def build(self, context):
        tag = f"bench-test-swe:{uuid.uuid4().hex}"
        docker("build", "--network=none", "--force-rm", "--no-cache", "--tag", tag, str(context))
        self.addCleanup(docker, "rmi", tag)
        return tag

    def test_solution_goes_from_the_agents_image_to_a_reward(self):
        official, task = scratch(self), scratch(self)
        (official / "make.sh").write_text(MAKE_REPOSITORY)
        (official / "Dockerfile").write_text(
            f"FROM {IMAGE}\nCOPY make.sh /\nRUN bash /make.sh /testbed\n"
        )
        values = dict(
            image=self.build(official), family="live", workdir="/testbed", base_commit=BASE
        )
        row = dict(
            test_patch=TEST_PATCH,
            test_cmds=["python3 -m pytest -rA"],
            log_parser="pytest",
            FAIL_TO_PASS=[F2P],
        )
        write_task(task, values, instance_json("live", row), GOLD)

        agent = Container(self, self.build(task / "environment"))
        docker("cp", str(task / "solution"), f"{agent.name}:/solution")
        patch = agent.sh(
            "[ ! -e /tests ]; /solution/solve.sh;" + CAPTURE + "cat /opt/swe/model.patch"
        )
        verifier = Container(self, self.build(task / "tests"))
        verifier.write("/opt/swe/model.patch", patch + "\n")
        result = verifier.grade()
        self.assertEqual((result["reward"], result["flags"]), (1, []))
