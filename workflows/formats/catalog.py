"""Readers for what users hand to the data catalog, through REST or from a scriptlet."""

import math
import posixpath
import re
from functools import partial

from transfers.catalog import metadata as typed
from transfers.catalog import tree
from transfers.catalog.locations import Place
from transfers.catalog.models import MAX_CONTAINER_PATH, MAX_TEXT_VALUE, MAX_WORD
from transfers.catalog.registration import Registration
from workflows.errors import Invalid
from workflows.formats import values
from workflows.formats.values import MAX_BIG_INT, MAX_PATH, Json, show

MAX_VERSION = 10**8
URL = re.compile(r"(?!file:|mss:)[A-Za-z][\w+.-]*://")


def word(value: Json, limit: int = MAX_WORD) -> str:
    return values.name(value, limit).strip()


def site(value: Json) -> str:
    return word(value, 100)


def dataset_name(value: Json) -> str:
    if "/" in (name := values.name(value)) or name in (".", "..") or tree.VERSION_SUFFIX.search(name):
        raise Invalid(f"{show(name)} cannot be a name in the catalog")
    return name


def container_name(value: Json) -> str:
    if special := re.search(r"[*?]|[$^]\Z", name := dataset_name(value)):
        raise Invalid(f"{show(name)} holds {special[0]}, which is a wildcard in searches")
    return name


def label(value: Json) -> str:
    """Read the path of anything in the catalog, which may end with ;v=NUMBER."""
    if not (path := values.name(value, MAX_PATH)).startswith("/"):
        raise Invalid(f"{show(path)} is not a path in the catalog, which begins with /")
    return "/" + "/".join(filter(None, path.split("/")))


def folder(value: Json) -> str:
    for name in filter(None, (path := values.line(label(value), MAX_CONTAINER_PATH)).split("/")):
        container_name(name)
    return path


def dataset_folder(value: Json) -> str:
    if (path := folder(value)) == "/":
        raise Invalid("datasets need a folder below /")
    return path


def file_path(value: Json) -> str:
    """Read a path on disk or under /mss, or a URL."""
    if URL.match(path := values.name(value, MAX_PATH)):
        return path
    if (uri := values.uri(path, "")).startswith("mss:") and not uri.startswith("mss:/mss/"):
        raise Invalid(f"{show(path)} is not a path under /mss")
    return uri.partition(":")[2]


def extension(path: str) -> str:
    return posixpath.splitext(path)[1][1:][:MAX_WORD]


def metadata(value: Json) -> typed.Metadata:
    """Read an object, or the text NAME=VALUE:NAME=VALUE, in which a value may hold colons too."""
    if isinstance(value, str):
        items = [item.partition("=") for item in re.split(rf":(?=\s*{typed.NAME}\s*=)", value.strip().strip(":"))]
        if value.strip() and not items[0][1]:
            raise Invalid(f"{show(value)} is not of the form NAME=VALUE:NAME=VALUE")
        value = {name.strip(): text.strip() for name, equals, text in items if equals}
    if isinstance(value, dict) and len(value) > typed.MAX_ITEMS:
        raise Invalid(f"can have at most {typed.MAX_ITEMS} items")
    names = [_metadata_name(name) for name in value] if isinstance(value, dict) else []
    return dict.fromkeys(names) | values.fields(value, {name: partial(_metadata_value, name) for name in names})


def _metadata_name(name: object) -> str:
    if not isinstance(name, str) or len(name) > MAX_WORD or not re.fullmatch(typed.NAME, name):
        raise Invalid(f"{show(name)} is not a name: up to {MAX_WORD} letters, digits and _ . -, a letter first")
    return name


def _metadata_value(name: str, value: Json) -> Json:
    kind = typed.type_by_name(name)
    if isinstance(value, dict) and value.keys() == {"timestamp"}:
        kind, value = typed.TIME, values.text(value["timestamp"], MAX_TEXT_VALUE)
    if isinstance(value, dict) and value.keys() == {"number"}:
        if typed.number(text := values.text(value["number"], MAX_TEXT_VALUE)) is None:
            raise Invalid(f"must be a number, not {show(text)}")
        # In SRS, a name that begins with s holds text.
        if kind != typed.NUMERIC:
            return text if re.match("s[A-Z]", name) else {"number": text}
        value = text
    if isinstance(value, int | float):
        if not (abs(value) < 10**30 if isinstance(value, int) else math.isfinite(value)):
            raise Invalid("must be a finite number, of at most 30 digits")
        return int(value) if isinstance(value, bool) else value
    if not isinstance(value, str):
        raise Invalid(f"must be text, a number or a timestamp, not {show(value)}")
    text = values.text(value, MAX_TEXT_VALUE)
    if kind == typed.TEXT:
        return text
    if (read := typed.number(text) if kind == typed.NUMERIC else typed.timestamp(text)) is None:
        wanted = "a number" if kind == typed.NUMERIC else "a timestamp such as 2026-03-01T12:00:00"
        raise Invalid(f"must be {wanted}, not {show(text)}")
    return typed.to_json(read)


FACTS: values.Readers = {
    **dict.fromkeys(("size", "event_count", "run_min", "run_max"), partial(values.integer, most=MAX_BIG_INT)),
    "checksum": partial(values.line, limit=100),
}
PLACE: values.Readers = {"site": site, "resource": file_path, **FACTS}
REGISTRATION: values.Readers = {
    "folder": folder,
    "group": container_name,
    "name": dataset_name,
    "data_type": word,
    "file_format": word,
    "metadata": metadata,
    "version": partial(values.integer, most=MAX_VERSION),
    "replace": values.boolean,
    **PLACE,
}


def registration(value: Json, default_site: str) -> Registration:
    found = values.fields(value, REGISTRATION, "folder", "data_type", "resource")
    where = _place(found, default_site)
    name = found.pop("name", None) or dataset_name(posixpath.splitext(posixpath.basename(where.path))[0] or where.path)
    return Registration(name=name, place=where, **{"file_format": extension(where.path), **found})


def further_location(value: Json, default_site: str) -> tuple[str, Place]:
    found = values.fields(value, {"path": label, **PLACE}, "path", "resource")
    return found["path"], _place(found, default_site)


def further_metadata(value: Json) -> tuple[str, typed.Metadata]:
    found = values.fields(value, {"path": label, "metadata": metadata}, "path", "metadata")
    return found["path"], found["metadata"]


def _place(found: dict[str, Json], default_site: str) -> Place:
    facts = {key: found.pop(key) for key in FACTS if key in found}
    return Place(found.pop("site", default_site), found.pop("resource"), **facts)
