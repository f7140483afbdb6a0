"""The `datacat` command. docs/catalog.md is its manual."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from swifsite.client import Client, Record, UsageError, cli
from swifsite.client.cli import display, gnu
from swifsite.client.cli.display import one_line
from swifsite.client.cli.gnu import Command, argument, repeated, switch
from swifsite.client.swif2.common import is_id

PAGE = 500
COLUMN = 24
# The API's keys for the built-in fields, whose names are read in any case.
FIELDS = {
    **{key.replace("_", ""): key for key in ("name", "path", "data_type", "file_format", "owner", "superseded")},
    **{key.replace("_", ""): key for key in ("site", "resource", "scan_status", "size", "checksum", "event_count")},
    **{"runmin": "run_min", "runmax": "run_max", "created": "created_at", "version": "version", "versionid": "version"},
    **{"datasetname": "name", "filesizebytes": "size", "numberevents": "event_count"},
}


def register(server: Client, given: Namespace) -> None:
    dataset = {"folder": given.folder, "group": given.group, "name": given.name, "version": given.version}
    dataset |= {"data_type": given.data_type, "file_format": given.format, "metadata": _metadata(given)}
    attempt = os.environ.get("SWIF_JOB_ATTEMPT_ID", "")
    body = _present(user=given.user, attempt=int(attempt) if is_id(attempt) else None)
    made = server.post("catalog/datasets/", datasets=[dataset | _place(server, given)], **body)
    print(one_line(_label(made["datasets"][0])))


def make_dataset(server: Client, given: Namespace) -> None:
    register(server, Namespace(**vars(given), group=None))


def add_location(server: Client, given: Namespace) -> None:
    server.post("catalog/locations/", path=_target(given), **_place(server, given), **_present(user=given.user))


def add_metadata(server: Client, given: Namespace) -> None:
    if not (items := dict.fromkeys(given.undefine) | _metadata(given)):
        raise UsageError("addMetaData needs -D NAME=VALUE or -U NAME")
    server.post("catalog/metadata/", path=_target(given), metadata=items)


def find(server: Client, given: Namespace) -> None:
    top = given.folder.rstrip("/") + ("/**" if given.recurse else "")
    in_groups = given.group or given.search_groups
    paths = [f"{top}$" if given.recurse else top or "/"] if given.search_folders or not in_groups else []
    paths += [f"{top}/{given.group or '*'}^"] if in_groups or not given.search_folders else []
    unwanted = [] if given.show_non_ok_locations else ["MISSING", "MISMATCH"]
    for dataset in _found(server, path=paths, filter=given.filter, **_narrowed(given)):
        usable = {each["site"]: each for each in dataset["locations"] if each["scan_status"] not in unwanted}
        if location := next(filter(None, map(usable.get, _names(given.site) or [_master(dataset)["site"]])), None):
            cells = [location["resource"], *(_field(dataset, location, name) for name in _names(given.display))]
            cells += ["superseded"] * (given.show_superseded and dataset["superseded"])
            print("\t".join(one_line(cell).replace("\t", "\\t") for cell in cells))


def search(server: Client, given: Namespace) -> None:
    if given.max is not None and given.max < 1:
        raise UsageError("--max must be at least 1")
    asked = {"path": given.paths, "filter": given.query, **_narrowed(given)}
    datasets = display.started(islice(_found(server, min(given.max or PAGE, PAGE), **asked), given.max))
    if given.json:
        display.print_json(datasets)
        return
    for dataset in datasets:
        cells = [_label(dataset), *(_field(dataset, _master(dataset), name) for name in _names(given.show))]
        cells += ["superseded"] * dataset["superseded"]
        print("\t".join(one_line(cell).replace("\t", "\\t") for cell in cells))


def show(server: Client, given: Namespace) -> None:
    entry = server.get("catalog/entry/", path=given.path)
    if given.json:
        display.print_json(entry)
        return
    locations, made_by = entry.pop("locations", []), entry.pop("made_by", None) or {}
    items = {f"metadata.{name}": value for name, value in sorted(entry.pop("metadata").items())}
    records = filter(None, [entry | items, *locations, made_by])
    pairs = ([(key, _text(value)) for key, value in each.items() if value not in (None, "", [])] for each in records)
    display.print_records(pairs, COLUMN)


def children(server: Client, given: Namespace) -> None:
    datasets = _found(server, path=[given.path], sort=["name"], superseded=True)
    entries = display.started(chain(server.pages("catalog/containers/", path=given.path), datasets))
    if given.json:
        display.print_json(entries)
        return
    for entry in entries:
        print(f"{entry['kind']:8}{one_line(entry['path'])}{' (superseded)' * entry.get('superseded', False)}")


def lineage(server: Client, given: Namespace) -> None:
    reply = server.get("catalog/lineage/", path=given.path)
    if given.json:
        display.print_json(reply)
        return
    for side, relatives in reply.items():
        print(f"{side.capitalize()}:{'' if relatives['found'] else ' none'}")
        for relative in relatives["found"]:
            dataset = relative["dataset"]
            marks = " (superseded)" * dataset["superseded"] + f" ({relative['why']})" * relative["inferred"]
            print(f"{'  ' * relative['generation']}{one_line(_label(dataset))}{marks}")
        if not relatives["complete"]:
            print("  and more")


def remove_dataset(server: Client, given: Namespace) -> None:
    route = "catalog/locations/" if given.site is not None else "catalog/datasets/"
    server.request("DELETE", route, {"path": given.path, "site": given.site})


def make_container(server: Client, given: Namespace) -> None:
    optional = _present(description=given.description, user=given.user)
    server.post("catalog/containers/", path=given.path, kind=given.kind, metadata=_metadata(given), **optional)


def remove_container(server: Client, given: Namespace) -> None:
    server.request("DELETE", "catalog/containers/", {"path": given.path})


def rescan(server: Client, given: Namespace) -> None:
    locations = server.post("catalog/rescan/", path=given.path)["locations"]
    print(f"The crawler will look at {display.count(locations, 'location')}")


def _narrowed(given: Namespace) -> Record:
    return {"sort": _names(given.sort), "site": _names(given.site), "superseded": given.show_superseded}


def _found(server: Client, page_size: int = PAGE, **asked: object) -> Iterator[Record]:
    cursor = ""
    while True:
        page = server.post("catalog/search/", **asked, page_size=page_size, cursor=cursor)
        yield from page["results"]
        if not (cursor := page["cursor"]):
            return


def _place(server: Client, given: Namespace) -> Record:
    file, site = given.file, given.site
    before, _, after = file.rpartition("@")
    # A slash after the @ may belong to a directory's name or to a site's.
    if before and not site and ("/" not in after or any(after == each["name"] for each in server.pages("sites/"))):
        file, site = before, after
    if file and not re.match(r"[/~]|[A-Za-z][\w+.-]*:/", file):
        file = os.path.join(os.getcwd(), file)
    return _present(resource=file, site=site)


def _target(given: Namespace) -> str:
    path = "/".join(filter(None, [given.folder, given.group, given.name]))
    return path if given.version is None else f"{path};v={given.version}"


def _metadata(given: Namespace) -> Record:
    for item in (item for item in given.define if "=" not in item):
        raise UsageError(f"-D needs NAME=VALUE, not {item!r}")
    return {name.strip(): value for name, _, value in (item.partition("=") for item in given.define)}


def _names(lists: list[str]) -> list[str]:
    return [name for names in lists for name in map(str.strip, names.split(",")) if name]


def _present(**keys: object) -> Record:
    return {key: value for key, value in keys.items() if value is not None}


def _label(dataset: Record) -> str:
    return f"{dataset['path']};v={dataset['version']}"


def _master(dataset: Record) -> Record:
    return next(location for location in dataset["locations"] if location["master"])


def _field(dataset: Record, location: Record, name: str) -> str:
    if key := FIELDS.get(name.lower()):
        return _text((dataset | location)[key])
    return _text(dataset["metadata"].get(name.removeprefix("metadata.")))


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, dict):
        return value["timestamp"]
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


PATH = argument("path", "in the catalog; a dataset's may end with ;v=NUMBER")
FOLDER = argument("folder", "such as /Data/Flight")
FILE = argument("file", "a path, perhaps under /mss, or a URL; with @SITE after it for --site")
GROUP = argument("-G --group", "the group in that folder")
SITE = argument("-S --site", "where the file is; default: the home site")
DEFINE = repeated("-D --define", "NAME=VALUE", "metadata: nRun is a number, tStart a timestamp, and any other text")
VERSION = argument("-v --version", "the version's number", type=int)
USER = argument("--user", "an account whose delegate you are")
JSON = switch("--json", "print JSON")
SUPERSEDED = switch("--show-superseded", "also versions whose job has been rolled back or rerun, with a mark")
SORT = repeated("-s --sort", "FIELD", "FIELD- for descending")

COMMANDS = {
    "registerDataset": Command(
        register,
        "Register a file as a dataset, or as its next version",
        [
            argument("data_type", "such as FT1"),
            FOLDER,
            FILE,
            argument("-n --name", "default: the file's, without its extension"),
            argument("-F --format", "default: the file's extension"),
            *(GROUP, SITE, DEFINE, VERSION, USER),
        ],
    ),
    "addLocation": Command(
        add_location,
        "Say that a dataset also lies at another site",
        [argument("name", "the dataset's"), FOLDER, FILE, GROUP, SITE, VERSION, USER],
    ),
    "addMetaData": Command(
        add_metadata,
        "Set metadata of a folder, a group or a dataset",
        [
            FOLDER,
            argument("-n --dataset --name", "the dataset in that folder or group", dest="name"),
            repeated("-U --undefine", "NAME", "metadata to take away"),
            *(GROUP, DEFINE, VERSION),
        ],
    ),
    "find": Command(
        find,
        "Print the files of the datasets in a folder and its groups",
        [
            FOLDER,
            switch("--recurse", "look in the folders below it too"),
            switch("--search-folders", "look in folders, and not in groups unless that is asked for too"),
            switch("--search-groups", "look in groups, and not in folders unless that is asked for too"),
            argument("-G --group", "look in the groups of this name"),
            repeated("-S --site", "SITE", "in order of preference; default: the master location"),
            argument("--filter", "a query, such as 'nRun > 5 && DataType == \"FT1\"'", default=""),
            repeated("--display", "FIELD", "print this after the file"),
            SORT,
            SUPERSEDED,
            switch("--show-unscanned-locations", "changes nothing: files that were not scanned are always listed"),
            switch("--show-non-ok-locations", "also files that are missing, or that differ from their master"),
        ],
    ),
    "search": Command(
        search,
        "List the datasets that a query finds",
        [
            argument("paths", "where to look; takes * and **, and a final ^ for groups or $ for folders", nargs="+"),
            argument("-q --query", "such as 'nRun > 5 && DataType == \"FT1\"'", default=""),
            repeated("--show", "FIELD", "a further column"),
            repeated("-S --site", "SITE", "only those that lie there"),
            argument("--max", "at most so many", type=int, metavar="N"),
            *(SORT, SUPERSEDED, JSON),
        ],
    ),
    "path": Command(show, "Show a folder, a group or a dataset", [PATH, JSON]),
    "children": Command(children, "List what a folder or a group holds", [PATH, JSON]),
    "lineage": Command(lineage, "List what a dataset was made from, and what was made from it", [PATH, JSON]),
    "mkds": Command(
        make_dataset,
        "The same as registerDataset",
        [
            argument("folder", "or a group's path"),
            argument("name", "the dataset's"),
            argument("data_type", "such as FT1"),
            argument("format", "such as fits"),
            argument("--resource", "its file", dest="file", required=True),
            *(SITE, DEFINE, VERSION, USER),
        ],
    ),
    "rmds": Command(
        remove_dataset,
        "Remove a dataset or one version from the catalog, and leave its files",
        [PATH, argument("-S --site", "remove only the location there")],
    ),
    "mkdir": Command(
        make_container,
        "Make a folder or a group, and the folders above it",
        [
            argument("path", "in the catalog"),
            argument("kind", "default: folder", nargs="?", choices=["folder", "group"], default="folder"),
            argument("--description", "shown on its page"),
            *(DEFINE, USER),
        ],
    ),
    "rmdir": Command(remove_container, "Remove an empty folder or group", [argument("path", "in the catalog")]),
    "rescan": Command(rescan, "Have the crawler look again at a dataset, or at yours below a folder", [PATH]),
}


def run(arguments: Sequence[str], server: Client | None = None) -> int:
    # argparse would take the second word of `--sort -nRun` for a flag.
    words = iter(arguments)
    joined = [f"--sort={next(words, '')}" if word in ("-s", "--sort") else word for word in words]
    return gnu.run("datacat", COMMANDS, joined, server)


def main() -> None:
    cli.main(run)
