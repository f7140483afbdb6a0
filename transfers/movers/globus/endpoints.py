"""The two ends of a transfer: each has a login, a collection, and its own names for paths."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from sites.errors import SiteFault
from sites.models import Login, Storage


@dataclass(frozen=True)
class Side:
    login: Login
    collection: str
    # Globus's name for each directory that it can see.
    directories: dict[str, str]

    def name(self, path: str) -> str:
        """Return Globus's name for the path, or "" if it has none."""
        pure = PurePosixPath(path)
        holders = [PurePosixPath(each) for each in self.directories if pure.is_relative_to(each)]
        if not holders or _is_unsupported(path):
            return ""
        nearest = max(holders, key=lambda each: len(each.parts))
        return str(PurePosixPath(self.directories[str(nearest)], pure.relative_to(nearest)))

    def why_unnamed(self, path: str) -> str:
        if _is_unsupported(path):
            return f"Globus cannot take a path with a line break or with .. in it: {path!r}"
        return f"Globus cannot see {path}: it is under none of the globus_paths of site {self.login.site}"


def at_site(login: Login, storage: Storage) -> Side:
    collection = storage.globus_collection or login.site.globus_collection
    directories = _listed(login) if collection == login.site.globus_collection else {}
    if not directories and not storage.globus_path:
        directories = {"/": "/"}
    return _side(login, collection, _with_root(directories, login, storage))


def at_home(home: Login) -> Side:
    directories = _listed(home) or {"/": "/"}
    if home.storage.globus_collection in ("", home.site.globus_collection):
        directories = _with_root(directories, home, home.storage)
    return _side(home, home.site.globus_collection, directories)


def _side(login: Login, collection: str, directories: dict[str, str]) -> Side:
    if not collection:
        raise SiteFault(f"site {login.site} has no Globus collection: an administrator must set its globus_collection")
    return Side(login, collection.lower(), directories)


def _listed(login: Login) -> dict[str, str]:
    return {login.expand(here): login.expand(there) for here, there in login.site.globus_paths.items()}


def _with_root(directories: dict[str, str], login: Login, storage: Storage) -> dict[str, str]:
    root = login.expand(storage.root)
    if not storage.globus_path and any(PurePosixPath(root).is_relative_to(each) for each in directories):
        return directories
    return directories | {root: login.expand(storage.globus_path or storage.root)}


def _is_unsupported(path: str) -> bool:
    return "\n" in path or "\r" in path or ".." in PurePosixPath(path).parts
