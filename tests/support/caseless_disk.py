"""Mounts a directory as a disk that keeps letter case and ignores it, as macOS's does.

Usage: caseless_disk.py BACKING MOUNT_POINT. It prints a line once mounted, and ends with its input.
"""

import os
import sys
import threading
from typing import Any

from fusepy import FUSE, Operations

STAT_FIELDS = ("atime", "ctime", "mtime", "gid", "uid", "ino", "mode", "nlink", "size")


class Disk(Operations):  # type: ignore[misc]
    use_ns = True

    def __init__(self, backing: str) -> None:
        self.backing = backing
        # Directories' entries by their lower-case names.
        self.listings: dict[str, dict[str, str]] = {}

    def listing(self, directory: str) -> dict[str, str]:
        if directory not in self.listings:
            self.listings[directory] = {name.lower(): name for name in os.listdir(directory)}
        return self.listings[directory]

    def real(self, path: str) -> str:
        real = self.backing
        for name in filter(None, path.split("/")):
            real += "/" + self.listing(real).get(name.lower(), name)
        return real

    def made(self, real: str) -> None:
        directory, name = os.path.split(real)
        self.listing(directory)[name.lower()] = name

    def removed(self, real: str) -> None:
        directory, name = os.path.split(real)
        self.listing(directory).pop(name.lower(), None)

    def init(self, path: str) -> None:
        print("mounted", flush=True)

    def getattr(self, path: str, handle: int | None = None) -> dict[str, Any]:
        found = os.fstat(handle) if handle else os.lstat(self.real(path))
        times = {f"st_{name}": getattr(found, f"st_{name}_ns") for name in STAT_FIELDS[:3]}
        return times | {f"st_{name}": getattr(found, f"st_{name}") for name in STAT_FIELDS[3:]}

    def statfs(self, path: str) -> dict[str, int]:
        found = os.statvfs(self.backing)
        return {name: getattr(found, name) for name in dir(found) if name.startswith("f_")}

    def readdir(self, path: str, handle: int) -> list[str]:
        return [".", "..", *os.listdir(self.real(path))]

    def readlink(self, path: str) -> str:
        return os.readlink(self.real(path))

    def mkdir(self, path: str, mode: int) -> None:
        os.mkdir(self.real(path), mode)
        self.made(self.real(path))

    def symlink(self, path: str, target: str) -> None:
        os.symlink(target, self.real(path))
        self.made(self.real(path))

    def link(self, path: str, target: str) -> None:
        os.link(self.real(target), self.real(path))
        self.made(self.real(path))

    def create(self, path: str, mode: int) -> int:
        handle = os.open(self.real(path), os.O_RDWR | os.O_CREAT, mode)
        self.made(self.real(path))
        return handle

    def unlink(self, path: str) -> None:
        os.unlink(self.real(path))
        self.removed(self.real(path))

    def rmdir(self, path: str) -> None:
        os.rmdir(self.real(path))
        self.removed(self.real(path))

    def rename(self, old: str, new: str) -> None:
        os.rename(self.real(old), self.real(new))
        self.listings.clear()

    def chmod(self, path: str, mode: int) -> None:
        os.chmod(self.real(path), mode)

    def chown(self, path: str, user: int, group: int) -> None:
        os.lchown(self.real(path), user, group)

    def utimens(self, path: str, times: tuple[int, int]) -> None:
        os.utime(self.real(path), ns=times, follow_symlinks=False)

    def truncate(self, path: str, length: int, handle: int | None = None) -> None:
        os.truncate(self.real(path), length)

    def open(self, path: str, flags: int) -> int:
        return os.open(self.real(path), flags)

    def read(self, path: str, size: int, offset: int, handle: int) -> bytes:
        return os.pread(handle, size, offset)

    def write(self, path: str, data: bytes, offset: int, handle: int) -> int:
        return os.pwrite(handle, data, offset)

    def release(self, path: str, handle: int) -> None:
        os.close(handle)


def end_with_input(mount_point: str) -> None:
    sys.stdin.read()
    os.execvp("fusermount", ["fusermount", "-uz", mount_point])


if __name__ == "__main__":
    backing, mount_point = sys.argv[1:]
    threading.Thread(target=end_with_input, args=[mount_point], daemon=True).start()
    # The kernel would remember the two spellings of a name as two files.
    FUSE(
        Disk(backing),
        mount_point,
        foreground=True,
        nothreads=True,
        big_writes=True,
        use_ino=True,
        entry_timeout=0,
    )
