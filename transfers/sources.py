"""What the sources of inputs are like, as their owner sees them, and the catalog numbers of their versions."""

from collections.abc import Collection, Mapping

from sites.database import chunks, digest, insert_rows, update_rows
from sites.models import Login
from sites.places import home_of, tape_login_of
from sites.shells import call, library
from transfers.models import CatalogFile, data_key, on_tape, path_of, source_key
from transfers.movers import Source, tape

NO_SUCH_FILE = "No such file or directory"


def look(login: Login, uris: Collection[str]) -> dict[str, Source]:
    """For work at that login."""
    on_disk = {path_of(uri) for uri in uris if not on_tape(uri)}
    stubs = {path_of(uri) for uri in uris if on_tape(uri)}
    found = {f"file:{path}": source for path, source in _stat(home_of(login), on_disk).items()} if on_disk else {}
    if stubs and (at_library := tape_login_of(login)):
        return found | {f"mss:{path}": source for path, source in tape.stubs(at_library, stubs).items()}
    return found | {f"mss:{path}": Source(error=no_library(login)) for path in stubs}


def no_library(login: Login) -> str:
    return f"site {login.site} has no tape library"


def number(owner_id: int, sources: Mapping[str, Source]) -> dict[str, int]:
    """The catalog numbers of these versions of the sources. The caller holds the owner's lock."""
    uris = {digest(owner_id, uri, source.stamp): uri for uri, source in sources.items()}
    known = _known(uris)
    rows = [
        {"owner_id": owner_id, "uri": uri, "source_key": source_key(uri), "identity": identity}
        | {name: getattr(sources[uri], name) for name in ("size", "stamp", "checksum")}
        | _whereabouts(uri, sources[uri])
        for identity, uri in uris.items()
        if identity not in known
    ]
    insert_rows(CatalogFile, rows)
    on_a_tape = {known[identity]: uri for identity, uri in uris.items() if identity in known and on_tape(uri)}
    update_rows(CatalogFile, {file_id: _whereabouts(uri, sources[uri]) for file_id, uri in on_a_tape.items()})
    known |= _known(uris.keys() - known.keys())
    return {uri: known[identity] for identity, uri in uris.items()}


def _known(identities: Collection[str]) -> dict[str | None, int]:
    files = CatalogFile.objects.values_list("identity", "id")
    return dict(row for chunk in chunks(identities) for row in files.filter(identity__in=chunk))


def _whereabouts(uri: str, source: Source) -> dict[str, object]:
    """A file may be moved to another tape, or leave the cache, and still be the same."""
    key = data_key(uri, source.volume, source.position)
    return {"volume": source.volume, "position": source.position, "cached": source.cached, "data_key": key}


def _stat(home: Login, paths: Collection[str]) -> dict[str, Source]:
    found = dict.fromkeys(paths, Source(error=NO_SUCH_FILE, absent=True))
    calls = [call("examine", *chunk) for chunk in chunks(paths, 100)]
    for path, stamp, error in home.shell().ask(library("transfers", "sources.sh"), calls):
        found[path] = Source(0 if error else int(stamp.split()[0]), stamp, error, absent=error == NO_SUCH_FILE)
    return found
