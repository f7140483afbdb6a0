"""Commands for storage at sites, and for the files that go there."""

from collections.abc import Iterator

from swifsite.client import Client, NotFound, Record, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2 import shapes
from swifsite.client.swif2.common import DISPLAY, FOR, SITE, Options, printed_as_data, renamed, required

KEYS = {key: key for key in ("root", "quota", "globus_collection", "globus_path")}
UNFINISHED = "contested,queued,no_room,tape,ready,waiting,active,failed,too_large"


def list_storage(server: Client, options: Options) -> None:
    _print(options, "storages", list(server.storages(**renamed(options, user="for", site="site"))))


def add_storage(server: Client, options: Options) -> None:
    required(options, SITE, NAME, ROOT)
    settings = renamed(options, site="site", name="name", user="for", shared="shared", **KEYS)
    _print(options, "storage", server.add_storage(**settings))


def modify_storage(server: Client, options: Options) -> None:
    _print(options, "storage", server.modify_storage(_find(server, options)["id"], **renamed(options, **KEYS)))


def remove_storage(server: Client, options: Options) -> None:
    storage = _find(server, options)
    server.remove_storage(storage["id"])
    display.print_line(f"Removed the storage {storage['name']} at {storage['site']}")


def transfers(server: Client, options: Options) -> None:
    state = options.get("state", None if "all" in options else UNFINISHED)
    rows = server.all_transfers(state=state, **renamed(options, user="for", site="site", direction="direction"))
    _print_files(options, "transfers", map(shapes.transfer, display.started(rows)))


def staged_files(server: Client, options: Options) -> None:
    rows = server.staged_files(**renamed(options, user="for", site="site", storage="storage"))
    _print_files(options, "files", map(shapes.staged_file, display.started(rows)))


def _find(server: Client, options: Options) -> Record:
    required(options, SITE, NAME)
    named = list(server.storages(**renamed(options, user="for", site="site", name="name")))
    for storage in named:
        if (storage["user"] is None) == ("shared" in options):
            return storage
    whose = "shared storage" if "shared" in options else "storage of your own"
    hint = "; an administrator names the shared one with -shared" if named and "shared" not in options else ""
    raise NotFound(f"{options['site']} has no {whose} named {options['name']}{hint}")


def _print(options: Options, name: str, value: Record | list[Record]) -> None:
    if printed_as_data(options, name, value):
        return
    shown = (
        {"site": each["site"], "name": each["name"], "owner": each["user"] or "everyone"}
        | {key: each[key] for key in KEYS}
        | {"quota": each["quota"] and display.size(each["quota"])}
        for each in (value if isinstance(value, list) else [value])
    )
    display.print_records((shapes.present(each).items() for each in shown), display.ADD_JOB_COLUMN)


def _print_files(options: Options, name: str, records: Iterator[Record]) -> None:
    if not printed_as_data(options, name, records):
        display.print_records(map(shapes.flatten, records), display.JOB_COLUMN)


def _quota(text: str) -> int | None:
    return None if text.lower() == "none" else units.size(text)


NAME = Flag("name", "NAME", "for create -site-storage; your own default takes the place of the site's")
ROOT = Flag("root path", "PATH", "$SWIF_DIR, which the compute nodes must see")
WHICH = [SITE, NAME, FOR, Flag("shared", "", "for administrators: it is everyone's")]
SETTINGS = [
    ROOT,
    Flag("quota", "SIZE|none", "the most that staged inputs and undelivered outputs may take", _quota),
    Flag("globus-collection globus-endpoint", "UUID", "the collection that has the root; default: the site's"),
    Flag("globus-path", "PATH", "the root as Globus sees it; default: the same"),
]

COMMANDS = [
    Command("storage", "", "List your storage at sites, and the shared.", list_storage, [SITE, FOR, DISPLAY], ""),
    Command(
        "add-storage",
        "",
        "Name a directory at a site, in which workflows can stage and run.",
        add_storage,
        [*WHICH, *SETTINGS, DISPLAY],
        "-site nersc/perlmutter -name nersc:m3120 -root /global/cfs/cdirs/m3120/swif -quota 20TB",
    ),
    Command(
        "modify-storage",
        "",
        "Change a storage's root, quota or Globus settings.",
        modify_storage,
        [*WHICH, *SETTINGS, DISPLAY],
        "-site nersc/perlmutter -name nersc:m3120 -quota none",
    ),
    Command(
        "remove-storage",
        "",
        "Remove a storage that nothing uses.",
        remove_storage,
        WHICH,
        "-site nersc/perlmutter -name nersc:m3120",
    ),
    Command(
        "transfers",
        "",
        "List the files of all your workflows that wait, are on their way, or have failed.",
        transfers,
        [
            SITE,
            Flag("state", "STATES", f"some of {UNFINISHED},done,cancelled", str.lower),
            Flag("all", "", "in every state"),
            Flag("direction", "DIRECTION", "input or output", str.lower),
            FOR,
            DISPLAY,
        ],
        "-state failed",
    ),
    Command(
        "staged-files",
        "",
        "List your inputs that are staged at sites, or on their way.",
        staged_files,
        [SITE, Flag("storage", "NAME", "only those in this storage"), FOR, DISPLAY],
        "-site nersc/perlmutter",
    ),
]
