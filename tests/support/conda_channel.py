"""Serves a small conda-forge on loopback, with names that differ only in letter case.

Usage: conda_channel.py DIR. Packages that are in DIR/conda-forge already are served too.
"""

import functools
import hashlib
import http.server
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

BUILT_FOR = "/build/" + "placeholder_" * 20
PLATFORM = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[os.uname().machine]
# A file's text, or a link's target after "->".
PACKAGES: dict[str, dict[str, str]] = {
    "terminals": {
        "share/terminfo/N/NCR": "->../n/ncr",
        "share/terminfo/n/ncr": "ncr",
        "share/terminfo/h/hp": "lower",
        "share/terminfo/h/HP": f"upper, in {BUILT_FOR}",
        "share/doc/a": "left out",
        "share/doc/A": "left out",
        "lib/libterm.so": f"\0{BUILT_FOR}/a:{BUILT_FOR}/b\0after",
    },
    "python": {"bin/python3.12": f"#!/bin/sh\necho {BUILT_FOR}\n", "bin/python": "->python3.12"},
    # micromamba adds it to every Python.
    "pip": {"bin/pip": "#!/bin/sh\n"},
    "pure": {"site-packages/pure.py": "x = 1", "python-scripts/pure": "#!/bin/sh\n"},
    # Its npm notes that it ran, where the bundle shows it.
    "nodejs": {
        "bin/node": '#!/bin/sh\necho "$2" >root/npm-ran\n',
        "bin/npm": "#!/usr/bin/env node\n",
    },
}
VERSIONS = {"python": "3.12.0", "nodejs": "22.0.0"}


def describe(path: str, text: str) -> dict[str, Any]:
    kind = "softlink" if text.startswith("->") else "hardlink"
    listed = {"_path": path, "path_type": kind, "size_in_bytes": len(text)}
    if BUILT_FOR not in text:
        return listed
    mode = "binary" if "\0" in text else "text"
    return listed | {"prefix_placeholder": BUILT_FOR, "file_mode": mode}


def pack(archive: Path, files: dict[str, str]) -> None:
    with tarfile.open(archive, "w:bz2") as tarball:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.mode = 0o755 if text.startswith("#!") else 0o644
            if text.startswith("->"):
                member.type, member.linkname = tarfile.SYMTYPE, text[2:]
            else:
                member.size = len(text)
            tarball.addfile(member, io.BytesIO(text.encode()))


def publish(channel: Path) -> None:
    indexes: dict[str, Any] = {
        subdir: {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}}
        for subdir in (PLATFORM, "noarch")
    }
    for name, files in PACKAGES.items():
        subdir, version = "noarch" if name == "pure" else PLATFORM, VERSIONS.get(name, "1")
        record: dict[str, Any] = {"name": name, "version": version, "subdir": subdir}
        record |= {"build": "0", "build_number": 0, "depends": []}
        listed = [describe(path, text) for path, text in files.items()]
        info: dict[str, Any] = {"paths": {"paths_version": 1, "paths": listed}, "index": record}
        if subdir == "noarch":
            record |= {"noarch": "python", "depends": ["python"]}
            info["link"] = {"noarch": {"type": "python"}, "package_metadata_version": 1}
        archive, kind = channel / subdir / f"{name}-{version}-0.tar.bz2", "packages"
        archive.parent.mkdir(parents=True, exist_ok=True)
        pack(archive, files | {f"info/{key}.json": json.dumps(it) for key, it in info.items()})
        if name == "terminals":
            subprocess.run(["micromamba", "package", "transmute", archive], check=True)
            archive, kind = archive.with_name(f"{name}-{version}-0.conda"), "packages.conda"
        packed = archive.read_bytes()
        record |= {"size": len(packed), "sha256": hashlib.sha256(packed).hexdigest()}
        indexes[subdir][kind][archive.name] = record
    for subdir, index in indexes.items():
        (channel / subdir / "repodata.json").write_text(json.dumps(index))


if __name__ == "__main__":
    publish(Path(sys.argv[1], "conda-forge"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=sys.argv[1])
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
