"""What the evaluator knows about users' files, from the answers that came with the request."""

from collections.abc import Iterable, Sequence

from workflows.wdl.evaluator.errors import Failure, NeedsAnswers
from workflows.wdl.values import DIRECTORY, FILE, Answers, JsonDict, Question

NO_SUCH_FILE = "No such file or directory"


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
