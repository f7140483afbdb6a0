"""Looks at, reads and writes users' files at the sites as their owner, for the evaluator and the call cache."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.errors import SiteFault
from sites.logins.selection import places, tape_login_of
from sites.models import Login, Site
from sites.shells import call, last_line, library
from transfers.movers.tape import stubs
from transfers.sources import NO_SUCH_FILE
from workflows.wdl import limits
from workflows.wdl.values import DIRECTORY, FILE, TAPE, Answers, JsonDict, Question, is_under

FUNCTIONS = library("transfers.sources", "sources.sh") + library("workflows.wdl.files", "site_files.sh")
# Paths have at most 4 kB each, and a command line may have 2 MB.
PATHS_PER_CALL = 400
PATHS_PER_TRIP = 20_000
NOT_ON_DISK = "It is on tape, and only a task's command can read it"


def ask(login: Login, calls: Sequence[str]) -> list[list[str]]:
    return login.shell().ask(FUNCTIONS, calls) if calls else []


def on_disk(login: Login, questions: Collection[Question]) -> Answers:
    """Answer the questions that evaluator/files.py describes. If the reply grows long, some are left unanswered."""
    answers: Answers = {}
    for trip in chunks((path for word, path, *_ in questions if word == "look"), PATHS_PER_TRIP):
        found = looks(ask(login, [call("look", *chunk) for chunk in chunks(trip, PATHS_PER_CALL)]))
        answers |= {("look", path): found.get(path, {"error": NO_SUCH_FILE}) for path in trip}
    others = [question for question in questions if question[0] != "look"]
    for kind, number, *fields in ask(login, [_call(number, *each) for number, each in enumerate(others)]):
        answers[others[int(number)]] = _answer(kind, fields)
    return answers


def looks(replies: Iterable[Sequence[str]]) -> dict[str, JsonDict]:
    found: dict[str, JsonDict] = {}
    for kind, path, *rest in replies:
        if kind == "file":
            found[path] = {"kind": FILE, "size": int(rest[0].split()[0]), "stamp": rest[0]}
        elif kind in ("directory", "error"):
            found[path] = {"error": rest[0]} if rest else {"kind": DIRECTORY}
    return found


def _call(number: int, word: str, *arguments: str) -> str:
    if word == "read":
        return call("read_text", number, *arguments, limits.READ_BYTES + 1)
    if word == "tree":
        return call("tree", number, *arguments, limits.DIRECTORY_ENTRIES + 1)
    return call("glob", number, limits.DIRECTORY_ENTRIES + 1, *arguments)


def _answer(kind: str, fields: Sequence[str]) -> JsonDict:
    if kind == "failed":
        return {"error": fields[0]}
    if kind == "text":
        too_long = f"It is larger than the limit of {limits.READ_BYTES // 10**6} MB for reading"
        return {"error": too_long} if int(fields[0]) > limits.READ_BYTES else {"text": fields[1]}
    if len(fields) > limits.DIRECTORY_ENTRIES:
        return {"error": f"There are more than the limit of {limits.DIRECTORY_ENTRIES:,} files"}
    if kind == "names":
        return {"names": fields}
    entries = []
    for type, size, time, name in sorted((field.split(" ", 3) for field in fields), key=lambda entry: entry[3]):
        if type not in "fd":
            return {"error": f"{name} in it is {'a broken link' if type in 'lN' else 'not a regular file'}"}
        entries.append([FILE if type == "f" else DIRECTORY, name, int(size), time])
    return {"entries": entries}


def write(login: Login, texts: Mapping[str, str], directories: Iterable[str] = ()) -> None:
    calls = [call("write", path, text) for path, text in texts.items()]
    calls += [call("make_directories", *chunk) for chunk in chunks(directories, PATHS_PER_CALL)]
    for (error,) in ask(login, calls):
        raise SiteFault(last_line(error))


def home_directory(login: Login) -> str:
    """Return the login's home directory. For the server's own Unix user, that is the server's $HOME."""
    route = login.route()
    own = "" if route.sudo or route.ssh or "HOME" in route.env else os.environ.get("HOME", "")
    [(home,)] = ask(login, [call("home_directory", own)])
    if not home.startswith("/"):
        raise SiteFault(f"{login} has no home directory")
    return home.rstrip("/")


class RunFiles:
    """Answers questions about a run's paths wherever they lie: at home, on tape, or in the site's reference data."""

    def __init__(self, home: Login, site: Site) -> None:
        self.home, self.site = home, site
        # This object lives for one step, in which each file is looked at only once.
        self.looks: Answers = {}

    def __call__(self, questions: Collection[Question]) -> Answers:
        by_place = defaultdict(list)
        for question in questions:
            referred = any(is_under(question[1], each) for each in self.site.references)
            by_place["site" if referred else "tape" if question[1].startswith(TAPE) else "home"].append(question)
        answers = on_disk(self.home, by_place["home"]) | self._on_tape(by_place["tape"])
        answers |= on_disk(self.at_site(), by_place["site"]) if by_place["site"] else {}
        self.looks |= {question: answer for question, answer in answers.items() if question[0] == "look"}
        return answers

    def at_site(self) -> Login:
        if (place := places(self.home.user_id).get(self.site.id)) is None:
            raise SiteFault(f"{self.home.user} has no login at {self.site}")
        if not self.site.reachable_from_here:
            raise SiteFault(f"only {self.site.pinned_to} may reach {self.site}")
        return place.login

    def _on_tape(self, questions: Collection[Question]) -> Answers:
        if not questions or (login := tape_login_of(self.home)) is None:
            return {question: {"error": "No site has a tape library"} for question in questions}
        answers: Answers = {question: {"error": NOT_ON_DISK} for question in questions}
        for path, source in stubs(login, [path for word, path in questions if word == "look"]).items():
            found = {"kind": FILE, "size": source.size, "stamp": source.stamp}
            answers["look", path] = {"error": source.error} if source.error else found
        return answers

    def all(self, questions: Iterable[Question]) -> Answers:
        left = list(dict.fromkeys(questions))
        answers = {question: self.looks[question] for question in left if question in self.looks}
        while left := [question for question in left if question not in answers]:
            answers |= self(left)
        return answers

    def stamps(self, groups: Mapping[int, Iterable[tuple[str, str]]]) -> dict[int, str]:
        """Return a digest for each group that changes when any of its files does, or is empty if one is missing."""
        asked = {key: [("look" if kind == FILE else "tree", path) for kind, path in groups[key]] for key in groups}
        answers = self.all(question for questions in asked.values() for question in questions)
        return {key: stamp_of([answers[question] for question in questions]) for key, questions in asked.items()}


def stamp_of(answers: Sequence[JsonDict]) -> str:
    if any("error" in each for each in answers):
        return ""
    return digest(*(each.get("stamp") or each.get("entries") for each in answers))
