"""Finds the current version of a source, on disk or on tape, and gives that version a catalog number."""

from collections.abc import Collection, Mapping

from sites.db.bulk import insert_rows, update_rows
from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.logins.selection import home_of
from sites.models import Login
from transfers.models import CatalogFile, data_key, on_tape, path_of, source_key
from transfers.movers import tape
from transfers.sources import Source, on_disk


def look(login: Login, uris: Collection[str], patience: float | None = None) -> dict[str, Source]:
    """Examine the sources for work at the login. With `patience`, give up on a directory after that many seconds."""
    files = {path_of(uri) for uri in uris if not on_tape(uri)}
    found = {f"file:{path}": each for path, each in on_disk(home_of(login), files, patience).items()} if files else {}
    stubs = tape.look(login, {path_of(uri) for uri in uris if on_tape(uri)})
    return found | {f"mss:{path}": source for path, source in stubs.items()}


def number(owner_id: int, sources: Mapping[str, Source]) -> dict[str, int]:
    """Return the catalog numbers of these versions, and add the new ones. The caller holds the owner's lock."""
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
    """Return the fields that may change while a file stays the same, as when it moves to another tape."""
    key = data_key(uri, source.volume, source.position)
    return {"volume": source.volume, "position": source.position, "cached": source.cached, "data_key": key}
