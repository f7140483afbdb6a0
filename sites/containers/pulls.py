"""Getting images to a site. A pull runs detached on the login's host, or else on a compute node."""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from sites.containers.names import parse
from sites.containers.runtimes import apptainer_variables, runtime_of, sharing
from sites.db.fields import digest
from sites.errors import SiteFault
from sites.models import Login
from sites.shells import call, detached, last_line, library
from sites.storage.claims import claim

# The limit is for each login. Unpacking an image is hard work for a host that many people share.
MOST_AT_ONCE = 3
LONGEST_PULL_HOURS = 6
LONGEST_MESSAGE = 1000


class State(StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    # The login host has no runtime, so the first job that needs the image pulls it.
    LEFT_TO_NODE = "left_to_node"
    PULLING = "pulling"
    FAILED = "failed"
    # The runtime does not work, or the disk is full, which is no job's fault.
    HELD = "held"


@dataclass(frozen=True)
class Standing:
    state: State
    error: str = ""

    @property
    def lets_jobs_start(self) -> bool:
        return self.state in (State.PRESENT, State.LEFT_TO_NODE)


def absent(login: Login, names: Iterable[str]) -> set[str]:
    found = _ask(login, "look", dict.fromkeys(names, ""))
    return {name for name, standing in found.items() if not standing.lets_jobs_start}


def fetch(login: Login, wanted: Mapping[str, str]) -> dict[str, Standing]:
    """Start the needed pulls, and return each image's state. An absent one waits for its turn.

    Each name comes with a token for who wants it. Only the token that started a pull is told of its failure, so that
    whoever comes later pulls again.
    """
    found = _ask(login, "look", wanted)
    free = max(MOST_AT_ONCE - sum(each.state == State.PULLING for each in found.values()), 0)
    if starting := [name for name in wanted if found[name].state == State.ABSENT][:free]:
        found |= _ask(login, "start", {name: wanted[name] for name in starting})
    return found


def renew(login: Login, name: str, token: str) -> Standing:
    """Pull the image once for this token, even if it is there. Jobs use the old one until the new one is whole."""
    return _ask(login, "renew", {name: token})[name]


def digests(login: Login, names: Iterable[str]) -> dict[str, str]:
    """Return the digests of the images that these names now stand for at the site, where they are known."""
    found, calls = {}, []
    for name in names if login.site.has_containers else ():
        # A bad name is reported when an attempt uses it.
        with suppress(ValueError):
            if pinned := parse(name).digest:
                found[name] = pinned
            else:
                calls.append(call("tell_digest", name, "", *_arguments(login, name)))
    if calls:
        claim(login, login.root, login.images)
        found |= {name: as_digest(text) for name, text in login.shell().ask(_functions(login), calls)}
    return {name: each for name, each in found.items() if each}


def as_digest(output: str) -> str:
    return f"sha256:{output}" if re.fullmatch("[0-9a-f]{8,64}", output) else ""


def try_runtime(login: Login) -> str:
    """Return the runtime's own report, or "" if only the nodes have it. Raises SiteFault if it does not work."""
    [(status, output)] = login.shell().ask(_functions(login), [call("check_runtime", login.site.containers)])
    if status != "0":
        raise SiteFault(f"{login.site.containers} does not work: {last_line(output)}")
    return output and last_line(output)


def try_sharing(login: Login) -> str:
    """Describe how this login uses the site's shared directory of images."""
    [(flaw, publishes)] = login.shell().ask(_functions(login), [call("check_sharing")])
    if flaw:
        return f"{login.images}; {login.site.images} is not used, because {flaw}"
    if publishes:
        return f"{login.site.images}, where this user pulls for everyone"
    return f"{login.site.images} for what the server's owner has pulled, and {login.images} for the rest"


def node_script(login: Login, name: str) -> str:
    """Return bash for a job to run before it uses the image. It pulls a missing one, or says why not and fails."""
    if not (name and login.site.has_containers and runtime_of(login).pulls_on_nodes and parse(name).uri):
        return ""
    return f"{_functions(login)}\n{call('pull_on_node', name, *_arguments(login, name))}\n"


def node_script_with_digest(login: Login, name: str) -> str:
    """Return `node_script`, followed by bash that prints the image's digest if the node can tell it."""
    if not (name and login.site.has_containers and runtime_of(login).pulls_on_nodes):
        return ""
    script = node_script(login, name) or f"{_functions(login)}\n"
    if parse(name).digest:
        return script
    return f"{script}(($? == 0)) || exit 1\n{call('digest_on_node', *_arguments(login, name)[1:])} || true\n"


def failure_on_node(stderr: str) -> str:
    """Return why a job could not pull its image, if its stderr ends with that failure."""
    log, _, last = stderr.rstrip().rpartition("\n")
    found = re.fullmatch("swif: (the image .* could not be had), so nothing was run", last)
    return f"{found[1]}: {_last_error(log)}" if found else ""


def _ask(login: Login, function: str, tokens: Mapping[str, str]) -> dict[str, Standing]:
    if not login.site.has_containers:
        return dict.fromkeys(tokens, Standing(State.PRESENT))
    found, calls = {}, []
    for name, token in tokens.items():
        try:
            calls.append(call(function, name, token, *_arguments(login, name)))
        except ValueError as error:
            found[name] = Standing(State.FAILED, str(error))
    if calls:
        # In a root that others may write in, they could have made the directory, and put an image in it.
        claim(login, login.root, login.images)
    for name, state, log in login.shell().ask(_functions(login), calls) if calls else ():
        found[name] = Standing(State(state), log and f"the image {name} could not be had: {_last_error(log)}")
    return found


def _arguments(login: Login, name: str) -> list[str]:
    """Return RECORDS and IMAGE, as pulls.sh takes them. Raises ValueError."""
    runtime, image = runtime_of(login), parse(name)
    location = runtime.location(image)
    records = f"{login.images}/.pull-{digest(location)[:32]}"
    return [records, login.site.containers, location, runtime.source(image), image.path]


def _functions(login: Login) -> str:
    settings = [
        f"hours={LONGEST_PULL_HOURS} site={shlex.quote(login.site.name)}",
        f"digests={shlex.quote(f'{login.images}/.digests')}",
        f"kept=({shlex.join(apptainer_variables(login.site))})",
    ]
    texts = [library(__package__, name) for name in ("apptainer.sh", "pulls.sh", "digests.sh")]
    functions = detached.functions(library("sites.storage", "trees.sh"), *texts)
    return "\n".join([*settings, sharing(login.site), functions])


def _last_error(log: str) -> str:
    """Return the end of a pull's log, without the colours and the progress lines that a terminal would overwrite."""
    plain = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", log)
    lines = [" ".join(line.rstrip("\r").rpartition("\r")[2].split()) for line in plain.strip().split("\n")]
    # These begin an error of Apptainer or of podman.
    fatal = [position for position, line in enumerate(lines) if line.startswith(("FATAL:", "Error:", "ERROR:root:S"))]
    return " ".join(lines[fatal[-1] if fatal else -2 :]).removeprefix("FATAL: ")[:LONGEST_MESSAGE]
