"""The `datacat` command. docs/catalog.md is its manual."""

from collections.abc import Sequence

from swifsite.client import Client, gnu, program
from swifsite.client import datacat_commands as commands
from swifsite.client.gnu import Command, argument, repeated, switch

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
        commands.register,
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
        commands.add_location,
        "Say that a dataset also lies at another site",
        [argument("name", "the dataset's"), FOLDER, FILE, GROUP, SITE, VERSION, USER],
    ),
    "addMetaData": Command(
        commands.add_metadata,
        "Set metadata of a folder, a group or a dataset",
        [
            FOLDER,
            argument("-n --dataset --name", "the dataset in that folder or group", dest="name"),
            repeated("-U --undefine", "NAME", "metadata to take away"),
            *(GROUP, DEFINE, VERSION),
        ],
    ),
    "find": Command(
        commands.find,
        "Print the files of the datasets in a folder and its groups",
        [
            FOLDER,
            switch("--recurse", "look in the folders below it too"),
            switch("--search-folders", "look in folders, and not in groups unless that is asked for too"),
            switch("--search-groups", "look in groups, likewise"),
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
        commands.search,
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
    "path": Command(commands.show, "Show a folder, a group or a dataset", [PATH, JSON]),
    "children": Command(commands.children, "List what a folder or a group holds", [PATH, JSON]),
    "lineage": Command(commands.lineage, "List what a dataset was made from, and what was made from it", [PATH, JSON]),
    "mkds": Command(
        commands.make_dataset,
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
        commands.remove_dataset,
        "Remove a dataset or one version from the catalog, and leave its files",
        [PATH, argument("-S --site", "remove only the location there")],
    ),
    "mkdir": Command(
        commands.make_container,
        "Make a folder or a group, and the folders above it",
        [
            argument("path", "in the catalog"),
            argument("kind", "default: folder", nargs="?", choices=["folder", "group"], default="folder"),
            argument("--description", "shown on its page"),
            *(DEFINE, USER),
        ],
    ),
    "rmdir": Command(
        commands.remove_container, "Remove an empty folder or group", [argument("path", "in the catalog")]
    ),
    "rescan": Command(commands.rescan, "Have the crawler look again at a dataset, or at yours below a folder", [PATH]),
}


def run(arguments: Sequence[str], server: Client | None = None) -> int:
    # argparse would take the second word of `--sort -nRun` for a flag.
    words = iter(arguments)
    joined = [f"--sort={next(words, '')}" if word in ("-s", "--sort") else word for word in words]
    return gnu.run("datacat", COMMANDS, joined, server)


def main() -> None:
    program.main(run)
