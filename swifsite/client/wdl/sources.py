"""Reading a WDL file, its imports and its inputs, to send them to the server."""

import json
import os
import posixpath
import re

from swifsite.client import ClientError, Record
from swifsite.client.api import Path, working_directory
from swifsite.client.text_files import read_text

LONGEST = 10**7
MOST_IMPORTS = 1000
# Comments, commands and strings are matched only to be passed over.
IMPORTS = re.compile(
    r"""\bimport(?:\s|\#.*+)*+(?P<quote>["'])(?P<uri>.*?)(?P=quote)
    | \#.* | \bcommand\s*+<<<(?s:.*?)(?:>>>|\Z) | "(?:\\.|[^"\\\n])*+"? | '(?:\\.|[^'\\\n])*+'?""",
    re.VERBOSE,
)


def read_sources(wdl: Path) -> Record:
    """Read the file and its imports. A missing import is left for the server to report, with its line."""
    main = _short_name(path := os.fspath(wdl))
    files, unread = {main: read_text(path, LONGEST)}, [(main, path)]
    while unread:
        importer, path = unread.pop()
        for uri in filter(None, (found["uri"] for found in IMPORTS.finditer(files[importer]))):
            name = posixpath.normpath(posixpath.join(posixpath.dirname(importer), uri))
            if name not in files and os.path.isfile(imported := os.path.join(os.path.dirname(path), uri)):
                if len(files) > MOST_IMPORTS:
                    raise ClientError(f"{wdl} imports more than {MOST_IMPORTS} files")
                files[name] = read_text(imported, LONGEST)
                unread.append((name, imported))
    return {"main": main, "files": files}


def read_inputs(wdl: Path, inputs: Path | Record | None) -> Record:
    """Read the inputs, given as a JSON file or as a dictionary."""
    here = working_directory()
    bases = [here, os.path.dirname(os.path.join(here, wdl))]
    if inputs is None:
        found = {}
    elif isinstance(inputs, dict):
        found = {"text": json.dumps(inputs, indent=1, default=os.fspath)}
    else:
        found = {"text": read_text(os.fspath(inputs), LONGEST), "name": _short_name(os.fspath(inputs))}
        # A pipe lies in no directory.
        bases[:0] = [os.path.dirname(os.path.join(here, inputs))] * os.path.isfile(inputs)
    return found | {"bases": [base for base in dict.fromkeys(map(absolute, bases)) if os.path.isabs(base)]}


def absolute(path: str) -> str:
    """Make a path absolute, resolving ".." after links as the system does."""
    path = os.path.join(working_directory(), path)
    return os.path.realpath(path) if ".." in path.split("/") else os.path.normpath(path)


def _short_name(path: str) -> str:
    """Return the path for messages: as typed, or its base name if it leaves the working directory."""
    name = posixpath.normpath(path)
    name = posixpath.basename(name) if name.startswith(("/", "../")) else name
    return name.encode(errors="replace").decode()
