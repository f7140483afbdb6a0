"""What lies on disk."""

import os
import shutil
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest


def bytes_under(directory):
    """A file that is renamed meanwhile counts once."""
    sizes = {}
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def leftovers(root):
    """What is still in $SWIF_DIR, apart from the logs, the ledgers, the store and the fixed directories."""
    paths = (str(path.relative_to(root)) for path in Path(root).rglob("*"))
    fixed = ("jobs", "input", "spool", ".swif", ".swif/void", ".swif/installation")
    return sorted(
        path
        for path in paths
        if path not in fixed
        and not path.startswith(("logs", "results", ".swif/ledgers", ".swif/programs-"))
        and not (path.startswith((".swif/news", ".swif/serial-")) and path.count("/") == 1)
    )


def write_files(contents):
    """Texts or bytes, by path."""
    for path, content in contents.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


class SmallDisk:
    """A file system of its own, which a test can fill."""

    def __init__(self, path, size, inodes=10_000):
        (path := Path(path).absolute()).mkdir(exist_ok=True)
        self.path, options = path, f"size={size},nr_inodes={inodes}"
        if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=False).returncode:
            pytest.skip("needs the right to mount a tmpfs")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    @property
    def free(self):
        return shutil.disk_usage(self.path).free

    def fill(self):
        while (size := self.free) > 0:
            with (self.path / "filler").open("ab") as filler, suppress(OSError):
                os.posix_fallocate(filler.fileno(), filler.tell(), size)

    def use_up_inodes(self):
        with suppress(OSError):
            for number in count():
                (self.path / f"filler-{number}").touch()

    def empty(self):
        for filler in self.path.glob("filler*"):
            filler.unlink()
