"""Calling audit.sh, as a login's owner."""

from collections.abc import Collection

from sites.db.chunks import chunks
from sites.models import Login
from sites.shells import call, detached, library


def ask(login: Login, calls: list[str], timeout: float = 60, *, exact: bool = False) -> list[list[str]]:
    functions = detached.functions() + library("workflows.audit", "audit.sh")
    return login.shell().ask(functions, calls, timeout, exact=exact) if calls else []


def present(login: Login, paths: Collection[str]) -> list[str]:
    return [path for (path,) in ask(login, [call("present", *chunk) for chunk in chunks(paths, 100)], exact=True)]
