"""What lies on disk."""

import os
from contextlib import suppress
from pathlib import Path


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
    """What is still in $SWIF_DIR, apart from the logs, the store and the fixed directories."""
    paths = (str(path.relative_to(root)) for path in Path(root).rglob("*"))
    fixed = ("jobs", "input", "spool", ".swif", ".swif/void")
    return sorted(
        path
        for path in paths
        if path not in fixed
        and not path.startswith(("logs", "results"))
        and not (path.startswith(".swif/news") and path.count("/") == 1)
    )


def write_files(contents):
    """Texts or bytes, by path."""
    for path, content in contents.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
