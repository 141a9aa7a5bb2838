"""Prints the licences of the crates that are compiled into bench.

Usage: cargo metadata --format-version 1 --filter-platform TARGET | licences.py
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def linked(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    """Leaves out what only the tests and the build scripts use."""
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}
    found: set[str] = set()
    waiting = [metadata["resolve"]["root"]]
    while waiting:
        for dependency in nodes[waiting.pop()]["deps"]:
            is_linked = any(use["kind"] is None for use in dependency["dep_kinds"])
            if is_linked and dependency["pkg"] not in found:
                found.add(dependency["pkg"])
                waiting.append(dependency["pkg"])
    return [package for package in metadata["packages"] if package["id"] in found]


def notices(package: dict[str, Any]) -> list[str]:
    """Fonts and C libraries inside a crate have their own, further down."""
    files = sorted(Path(package["manifest_path"]).parent.rglob("*"))
    return [
        file.read_text(encoding="utf-8", errors="replace").strip()
        for file in files
        if NOTICE.match(file.name) and file.suffix != ".rs" and file.is_file()
    ]


def main() -> None:
    users: dict[str, list[str]] = {}
    print("bench includes these crates.\n")
    for package in linked(json.load(sys.stdin)):
        name = f"{package['name']} {package['version']}"
        print(f"{name}: {package['license'] or 'see below'}")
        for text in dict.fromkeys(notices(package)):
            users.setdefault(text, []).append(name)
    for text, names in users.items():
        print(f"\n{'=' * 80}\nFrom {', '.join(names)}:\n\n{text}")


if __name__ == "__main__":
    main()
