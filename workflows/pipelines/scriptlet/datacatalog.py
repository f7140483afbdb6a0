"""The `datacatalog` object of scriptlets and expressions."""

from __future__ import annotations

import posixpath
import re
from datetime import datetime

from . import Dynamic
from .containers import ArrayList, HashMap
from .java import Timestamp
from .objects import Ask
from .spelling import packed, unpacked

MOST_RESULTS = 200_000


class Fields:
    """Gives each attribute `name` the methods getName() and setName(), as Jython does for a Java object."""

    def __getattr__(self, name: str) -> Dynamic:
        verb, rest = re.findall("(?s)^(get|set|is|)(.*)", name)[0]
        attribute = rest[:1].lower() + rest[1:]
        if not verb or attribute not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        if verb == "set":
            return lambda value: setattr(self, attribute, value)
        return lambda: getattr(self, attribute)


class NewDataset(Fields):
    """The argument of registerDataset. Without a versionID it becomes the next version."""

    def __init__(
        self, name: str, fileFormat: str | None, dataType: str, folder: str, group: str | None, site: object, path: str
    ) -> None:
        self.name, self.fileFormat, self.dataType = name, fileFormat, dataType
        self.folder, self.group, self.site, self.location = folder, group, site, path
        self.versionID: int | None = None


class Location(Fields):
    def __init__(self, found: dict) -> None:
        self.site, self.path, self.master = found["site"], found["path"], found["master"]
        self.scanStatus, self.checksum = found["scan_status"], found["checksum"]
        self.size = self.fileSizeBytes = found["size"]
        self.eventCount = self.numberEvents = found["event_count"]
        self.runMin, self.runMax = found["run_min"], found["run_max"]

    def __repr__(self) -> str:
        return f"{self.path}@{self.site}"


class Dataset(Fields):
    def __init__(self, found: dict) -> None:
        self.name, self.path, self.versionID = found["name"], found["path"], found["version"]
        self.dataType, self.fileFormat = found["data_type"], found["file_format"]
        container: str = posixpath.dirname(self.path)
        self.folder = posixpath.dirname(container) if found["in_group"] else container
        self.group = posixpath.basename(container) if found["in_group"] else None
        self.superseded, self.created = found["superseded"], _typed(found["created"])
        self.metaData = self.metadata = HashMap({name: _typed(value) for name, value in found["metadata"].items()})
        self.locations = HashMap({each["site"]: Location(each) for each in found["locations"]})
        self.masterLocation = next(each for each in self.locations.values() if each.master)

    def __repr__(self) -> str:
        return f"{self.path};v={self.versionID}"


class Container(Fields):
    def __init__(self, found: dict) -> None:
        self.name, self.path, self.description = found["name"], found["path"], found["description"]
        self.metaData = self.metadata = HashMap({name: _typed(value) for name, value in found["metadata"].items()})

    def __repr__(self) -> str:
        return self.path


class DataCatalog:
    """Reads see what has been committed. Writes are noted in `operations`, and made when the scriptlet succeeds."""

    def __init__(self, ask: Ask, operations: list[dict[str, object]] | None) -> None:
        self._ask, self._operations = ask, operations

    newDataset = NewDataset

    def registerDataset(self, *arguments: Dynamic) -> NewDataset:
        """(type, "/folder/group:name", "path@SITE"[, metadata]), or (new dataset[, metadata[, replace]])."""
        if 1 <= len(arguments) <= 3 and isinstance(arguments[0], NewDataset):
            return self._register(*arguments)
        if len(arguments) not in (3, 4):
            raise TypeError("registerDataset takes a new dataset, or a type, a path in the catalog and a file")
        folder, last = posixpath.split(str(arguments[1]))
        group, name = last.split(":", 1) if ":" in last else (None, last)
        path, site = self._path_and_site(arguments[2])
        return self._register(NewDataset(name, None, arguments[0], folder, group, site, path), *arguments[3:])

    def addDatasetLocation(self, *arguments: Dynamic) -> None:
        """(dataset, site, path), (dataset, "path@SITE") or (name, folder, group, site, path)."""
        if len(arguments) == 2:
            label, (path, site) = _label(arguments[0]), self._path_and_site(arguments[1])
        elif len(arguments) in (3, 5):
            label, site, path = _label(*arguments[:-2]), arguments[-2], arguments[-1]
        else:
            raise TypeError("addDatasetLocation takes a dataset, a site and a file")
        self._record("add_location", path=label, site=_text(site), resource=_text(path))

    def addDatasetMetaData(self, *arguments: Dynamic) -> None:
        """(dataset, metadata) or (name, folder, group, metadata). A folder or a group may stand for the dataset."""
        if len(arguments) not in (2, 4):
            raise TypeError("addDatasetMetaData takes a dataset and its metadata")
        self._record("add_metadata", path=_label(*arguments[:-1]), metadata=_metadata(arguments[-1]))

    def md(self, path: object) -> None:
        """Make a folder, and those above it."""
        self._record("make_folder", path=str(path))

    def getDataset(
        self, name: object, folder: object = None, group: object = None, superseded: object = False
    ) -> Dataset | None:
        """Find a dataset. A superseded version is returned only with `superseded`, or by its number."""
        found = self._ask("catalog.dataset", label := _label(name, folder, group))
        if not found or (found["superseded"] and not superseded and not re.search(r";v=[0-9]+\Z", label)):
            return None
        return Dataset(found)

    def getDatasetLatestVersion(self, name: object, folder: object = None, group: object = None) -> int:
        """Return -1 if there is no such dataset, so that adding one always gives the next version."""
        dataset = self.getDataset(name, folder, group, superseded=True)
        return dataset.versionID if dataset else -1

    def getDatasets(self, folder: object, *arguments: Dynamic, superseded: object = False) -> ArrayList:
        """(folder[, filter[, sites]]) or (folder, recurse, searchFolders, group, searchGroups, filter, sites, fields,
        sort). Every result has all its metadata, whatever `fields` says.
        """
        if len(arguments) <= 2:
            arguments = (False, True, None, True, *(*arguments, None, None)[:2], None, None)
        if len(arguments) != 8:
            raise TypeError(f"getDatasets takes 1, 2, 3 or 9 arguments, not {len(arguments) + 1}")
        recurse, in_folders, group, in_groups, query, sites, _, sort = arguments
        top = str(folder).rstrip("/") + ("/**" if recurse else "")
        # Without $, the folder may also be a group.
        paths = [f"{top}$" if recurse else top or "/"] if in_folders else []
        if group or in_groups:
            paths.append(f"{top}/{group or '*'}^")
        found, cursor, question = ArrayList(), "", "catalog.search_all" if superseded else "catalog.search"
        while paths:
            page = self._ask(question, paths, _text(query) or "", _names(sort), _names(sites), cursor)
            found.extend(map(Dataset, page["datasets"]))
            if len(found) > MOST_RESULTS:
                raise ValueError(f"getDatasets finds more than {MOST_RESULTS} datasets in {folder}")
            if not (cursor := page["next"]):
                break
        return found

    def getDatasetGroups(self, folder: object) -> ArrayList:
        return ArrayList(map(Container, self._ask("catalog.children", str(folder), "group")))

    def getLogicalFolders(self, folder: object) -> ArrayList:
        return ArrayList(map(Container, self._ask("catalog.children", str(folder), "folder")))

    def getLogicalFolderParent(self, folder: object) -> Container | None:
        path = str(folder).rstrip("/")
        found = self._ask("catalog.container", posixpath.dirname(path)) if path else None
        return Container(found) if found else None

    def _register(self, new: NewDataset, metadata: object = None, replace: object = False) -> NewDataset:
        texts = {"folder": new.folder, "group": new.group, "name": new.name, "site": new.site}
        texts.update(data_type=new.dataType, file_format=new.fileFormat, resource=new.location)
        self._record(
            "register",
            **{key: _text(value) for key, value in texts.items()},
            version=None if new.versionID is None or int(new.versionID) < 0 else int(new.versionID),
            metadata=_metadata(metadata),
            replace=bool(replace),
        )
        return new

    def _path_and_site(self, file: object) -> tuple[str, str | None]:
        """Split PATH@SITE. A slash after the @ may belong to a directory's name or to a site's."""
        path, _, site = str(file).rpartition("@")
        if path and ("/" not in site or site in self._ask("catalog.sites")):
            return path, site
        return str(file), None

    def _record(self, verb: str, **keys: object) -> None:
        if self._operations is None:
            raise RuntimeError("an expression cannot change the data catalog")
        self._operations.append({"do": verb, **{key: value for key, value in keys.items() if value is not None}})


def _text(value: object) -> str | None:
    return None if value is None or value == "" else str(value)


def _names(value: Dynamic) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value or []
    return [str(name).strip() for name in names if str(name).strip()]


def _label(name: object, folder: object = None, group: object = None) -> str:
    if isinstance(name, NewDataset):
        # The version's number is left out, since a rerun may have been given a later one.
        return _label(name.name, name.folder, name.group)
    if folder is None:
        return re.sub(r":([^/]*)\Z", r"/\1", name, count=1) if isinstance(name, str) else str(name)
    return "/".join(str(part) for part in (folder, group, name) if _text(part))


def _metadata(given: Dynamic) -> object:
    if given is None or isinstance(given, str):
        return given
    return {str(name): _plain(name, value) for name, value in dict(given).items()}


def _plain(name: object, value: object) -> object:
    if isinstance(value, datetime):
        return {"timestamp": datetime.isoformat(value)}
    if value is None or isinstance(value, (str, int, float)):
        return packed(value)
    raise TypeError(f"the metadata {name} must be text, a number or a timestamp, not {type(value).__name__}")


def _typed(value: object) -> object:
    """Timestamps come in UTC, without a zone, as scripts make theirs."""
    if isinstance(value, dict) and "timestamp" in value:
        return Timestamp.fromisoformat(value["timestamp"].rstrip("Z"))
    return unpacked(value)
