"""Users' files as a workflow and a task see them. They are known only from the answers that came with the request."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from workflows.wdl.evaluator.errors import Failure, NeedsAnswers
from workflows.wdl.values import DIRECTORY, FILE, HERE, Answers, JsonDict, Question, is_under

NO_SUCH_FILE = "No such file or directory"
LONGEST_PATH = 4000


class Files:
    """Methods raise NeedsAnswers for unanswered questions. ../files/site_files.py answers them."""

    def __init__(self, answers: Iterable[tuple[Sequence[str], JsonDict]] = ()) -> None:
        self.answers: Answers = {tuple(question): answer for question, answer in answers}

    def ask(self, questions: Iterable[Question]) -> list[JsonDict]:
        asked = list(questions)
        if unanswered := [question for question in asked if question not in self.answers]:
            raise NeedsAnswers(unanswered)
        return [self.answers[question] for question in asked]

    def look(self, paths: Iterable[str]) -> list[JsonDict]:
        return self.ask(("look", path) for path in paths)

    def lacks(self, kind: str, path: str) -> str:
        """Return why there is no File or Directory at the path, or "" if there is one."""
        [found] = self.look([path])
        if found.get("kind", kind) != kind:
            return "Is a directory" if kind == FILE else "Not a directory"
        return found.get("error", "")

    def text(self, path: str) -> str:
        return _unless_error(path, *self.ask([("read", path)]))["text"]

    def tree(self, directory: str) -> list[tuple[str, str, int]]:
        entries = _unless_error(directory, *self.ask([("tree", directory)]))["entries"]
        return [(kind, name, size) for kind, name, size, _ in entries]

    def size(self, paths: Sequence[tuple[str, str]]) -> int:
        self.ask(("tree" if kind == DIRECTORY else "look", path) for kind, path in paths)
        return sum(
            sum(size for each, _, size in self.tree(path) if each == FILE)
            if kind == DIRECTORY
            else _unless_error(path, *self.look([path]))["size"]
            for kind, path in paths
        )


def _unless_error(path: str, answer: JsonDict) -> JsonDict:
    if "error" in answer:
        failure = Failure(f"{path}: {answer['error']}")
        failure.missing = path if answer["error"] == NO_SUCH_FILE else ""
        raise failure
    return answer


def check_path(path: str) -> str:
    path = re.sub(r"^(file://|file:|mss:)(?=/)", "", path)
    if re.match(r"[A-Za-z][\w+.-]*://", path):
        raise Failure(f"{path} is a URL; give a path on disk or on tape")
    if not path or len(path) > LONGEST_PATH or re.search(r"[\0\ud800-\udfff]", path):
        raise Failure(f"{path[:60]!r} is not a path")
    return path


class Writer:
    """Keeps the texts of write_lines() and the like, by their paths below `top`."""

    def __init__(self, top: str) -> None:
        self.top, self.written = top, dict[str, str]()

    def write(self, text: str) -> str:
        """Name the file by a digest of its text, so that the call cache recognises it."""
        if "\0" in text:
            raise Failure("a NUL character cannot be written to a file")
        self.written[path := f"{self.top}/written/{hashlib.sha256(text.encode()).hexdigest()[:32]}"] = text
        return path

    def split_written(self, paths: list[tuple[str, str]]) -> tuple[int, list[tuple[str, str]]]:
        """Return the total size of the written files among these, and the other files."""
        size = sum(len(self.written[path].encode()) for _, path in paths if path in self.written)
        return size, [(kind, path) for kind, path in paths if path not in self.written]


class Home(Writer):
    """The files as a workflow sees them, under the user's own paths."""

    def __init__(self, files: Files, bases: Sequence[str], store: str) -> None:
        super().__init__(store)
        self.files, self.bases = files, bases
        self.directory = bases[0] if bases else store
        # Paths that came in earlier values, and need not be looked for again.
        self.known: set[str] = set()
        self.consulted: dict[str, str] = {}

    def resolve(self, kind: str, path: str) -> str:
        """Make a path absolute. A relative path is taken from the first base directory that has it."""
        if (path := check_path(path)).startswith("/"):
            return "/" + posixpath.normpath(path).lstrip("/")
        if path.startswith("~/"):
            raise Failure(f"{path}: ~ is not expanded here; give the full path")
        if not self.bases:
            raise Failure(f"{path} is not an absolute path")
        candidates = [posixpath.normpath(posixpath.join(base, path)) for base in self.bases]
        self.files.look(candidates)
        return next((each for each in candidates if not self.files.lacks(kind, each)), candidates[0])

    def lacks(self, kind: str, path: str) -> str:
        return "" if path in self.known or path in self.written else self.files.lacks(kind, path)

    def settle(self, kind: str, path: str, optional: bool) -> str | None:
        """Resolve a path. A missing required file is an error only for the node that uses it."""
        if path in self.known:
            return path
        if optional and not path:
            return None
        path = self.resolve(kind, path)
        return None if optional and self.lacks(kind, path) == NO_SUCH_FILE else path

    def require(self, kind: str, path: str, optional: bool) -> str | None:
        if (settled := self.settle(kind, path, optional)) and (error := self.lacks(kind, settled)):
            raise Failure(f"{settled}: {error}")
        return settled

    def read(self, path: str) -> str:
        if (path := self.resolve(FILE, path)) in self.written:
            return self.written[path]
        self.files.ask([("look", path), ("read", path)])
        self._consult([path])
        return self.files.text(path)

    def size(self, paths: list[tuple[str, str]]) -> int:
        own, others = self.split_written([(kind, self.resolve(kind, path)) for kind, path in paths])
        size = self.files.size(others)
        self._consult([path for kind, path in others if kind == FILE])
        return own + size

    def _consult(self, paths: list[str]) -> None:
        for path, look in zip(paths, self.files.look(paths), strict=True):
            self.consulted[path] = look.get("stamp", "")


class Inputs(Writer):
    """The files as a task sees them: inputs/N/NAME in its attempt's directory, where N numbers the source directory.

    An input that lies inside a Directory input is found inside that directory.
    """

    directory = f"{HERE}/execution"

    def __init__(self, home: Home, references: Sequence[str]) -> None:
        super().__init__(HERE)
        self.home, self.references = home, references
        self.numbers: dict[str, int] = {}
        # The paths at home of the Directory inputs. They may be listed here before they are added.
        self.directories: set[str] = set()
        self.added: dict[str, tuple[str, str]] = {}
        self.referred: dict[str, str] = {}

    def add(self, kind: str, path: str) -> str:
        """Add a path at home as an input, and return the path under which the task finds it."""
        if any(is_under(path, each) for each in self.references):
            self.referred[path] = kind
            return path
        if kind == DIRECTORY:
            self.directories.add(path)
        self.added[local := self._local(path)] = (kind, path)
        return f"{HERE}/inputs/{local}"

    def _local(self, path: str) -> str:
        parent, name = posixpath.split(path)
        if not name:
            raise Failure("/ cannot be an input")
        # Siblings stay together, even if their directory became an input only after the first of them.
        if (
            self.directories
            and parent not in self.numbers
            and self.directories & set(map(str, PurePosixPath(path).parents))
        ):
            return f"{self._local(parent)}/{name}"
        return f"{self.numbers.setdefault(parent, len(self.numbers))}/{name}"

    def resolve(self, kind: str, path: str) -> str:
        return path if path.startswith("/") else self.settle(kind, path, False) or path

    def settle(self, kind: str, path: str, optional: bool) -> str | None:
        """Resolve a path that the task builds. One that is not at home may be in the image, or yet to be made."""
        local = path.removeprefix(f"{HERE}/inputs/")
        if (optional and not path) or local in self.added or path in self.written or path in self.referred:
            return path or None
        if is_under(path, HERE) and self.at_home(path) == path:
            return path
        at_home = self.home.resolve(kind, self.at_home(path))
        if self.home.lacks(kind, at_home):
            return None if optional else path
        return self.add(kind, at_home)

    def at_home(self, path: str) -> str:
        found = re.fullmatch(rf"{HERE}/inputs/([0-9]+)(/.*)", path, re.DOTALL)
        if not found or int(found[1]) >= len(self.numbers):
            return path
        return list(self.numbers)[int(found[1])].rstrip("/") + found[2]

    def read(self, path: str) -> str:
        if path in self.written:
            return self.written[path]
        return self.home.read(self.at_home(self.settle(FILE, path, False) or path))

    def size(self, paths: list[tuple[str, str]]) -> int:
        own, others = self.split_written(paths)
        return own + self.home.size([(kind, self._source(path)) for kind, path in others])

    def _source(self, path: str) -> str:
        added = self.added.get(path.removeprefix(f"{HERE}/inputs/"))
        return added[1] if added else self.at_home(path)

    def layout(self) -> tuple[dict[str, str], list[str]]:
        self.home.files.ask(("tree", path) for kind, path in self.added.values() if kind == DIRECTORY)
        files, directories = {}, []
        for local, (kind, path) in self.added.items():
            entries = self.home.files.tree(path) if kind == DIRECTORY else []
            for each, suffix in [(kind, ""), *((each, f"/{name}") for each, name, _ in entries)]:
                if each == FILE:
                    files[local + suffix] = path + suffix
                else:
                    directories.append(local + suffix)
        return files, list(dict.fromkeys(directories))
