"""Reads WDL files as a browser sends them: without their directories, or in a zip file."""

import codecs
import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from workflows.errors import Invalid
from workflows.wdl import limits
from workflows.wdl.actions import Sources

# A match inside a comment or a command does no harm here.
IMPORT = re.compile(r"""\bimport\s+["']([^"'\n]{1,1000})["']""")
WORKFLOW = re.compile(r"^[ \t]*workflow\s+\w+\s*\{", re.MULTILINE)
TOO_MUCH = f"the limit is {limits.SOURCE_FILES} WDL files, of {limits.SOURCE_BYTES // 10**6} MB in all"


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def text_of(name: str, file: IO[bytes], limit: int) -> str:
    if len(content := file.read(limit + 1)) > limit:
        raise Invalid(f"{name} is larger than the limit of {limit // 10**6} MB")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise Invalid(f"{name} is not UTF-8 text")
    return re.sub(r"\r\n?", "\n", text)


def read(first: Any, others: Sequence[Any]) -> Sources:
    """Return the sources. `first` is the file to run, or a zip file that holds it."""
    texts: dict[str, str] = {}
    size = 0
    for name, text in (each for upload in [first, *others] for each in _unpacked(upload)):
        if name in texts and texts[name] != text and name != first.name:
            raise Invalid(f"two files are named {name}; put them in a zip file, each in its directory")
        texts.setdefault(name, text)
        if (size := size + len(text)) > limits.SOURCE_BYTES or len(texts) > limits.SOURCE_FILES:
            raise Invalid(TOO_MUCH)
    main = _main(first.name, texts) if is_zip(first.name) else first.name
    return Sources(main, _as_imported(main, texts))


def _unpacked(upload: Any) -> Iterator[tuple[str, str]]:
    if not is_zip(upload.name):
        yield upload.name, text_of(upload.name, upload, limits.SOURCE_BYTES)
        return
    try:
        with ZipFile(upload) as archive:
            for member in archive.infolist():
                name = posixpath.normpath(member.filename.replace("\\", "/")).lstrip("/")
                # macOS adds a hidden twin of each file.
                if name.lower().endswith(".wdl") and not posixpath.basename(name).startswith("._"):
                    # zipfile unpacks the other kinds whole, however little is read.
                    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                        raise Invalid(f"{upload.name} is packed in an unusual way; make it with plain `zip`")
                    with archive.open(member) as file:
                        yield name, text_of(name, file, limits.SOURCE_BYTES)
    except (BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise Invalid(f"{upload.name} cannot be read as a zip file: {error}") from None


def _main(archive: str, texts: dict[str, str]) -> str:
    imported = {posixpath.basename(uri) for text in texts.values() for uri in IMPORT.findall(text)}
    tops = [name for name in texts if posixpath.basename(name) not in imported] or list(texts)
    tops = [name for name in tops if WORKFLOW.search(texts[name])] or tops
    if len(tops) != 1:
        found = f"could start at any of {', '.join(sorted(tops)[:5])}" if tops else "has no .wdl file in it"
        raise Invalid(f"{archive} {found}; choose the WDL file to run, and give the zip file as its imports")
    return tops[0]


def _as_imported(main: str, texts: dict[str, str]) -> dict[str, str]:
    """Return the files that `main` needs, each under the path at which an import looks for it."""
    files, unused = {main: texts[main]}, {name: text for name, text in texts.items() if name != main}
    unread, sought = [main], {main}
    while unread:
        importer = unread.pop()
        for uri in IMPORT.findall(files[importer]):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(importer), uri))
            if path in sought:
                continue
            sought.add(path)
            if len(sought) > 2 * limits.SOURCE_FILES:
                raise Invalid(TOO_MUCH)
            if name := path if path in unused else _closest(path, list(unused)):
                files[path] = unused.pop(name)
                unread.append(path)
    return files


def _closest(path: str, names: Sequence[str]) -> str:
    """Return the name that shares the most trailing parts with the path, or an empty string if there is a tie."""

    def shared(name: str) -> int:
        ours, theirs = path.split("/")[::-1], name.split("/")[::-1]
        return len(posixpath.commonprefix([ours, theirs]))

    best = max(map(shared, names), default=0)
    found = [name for name in names if shared(name) == best]
    return found[0] if best and len(found) == 1 else ""
