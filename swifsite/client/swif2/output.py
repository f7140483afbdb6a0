"""`swif2 output`, which needs no server. workflows/workdir/swif2.sh does the same on nodes without Swif."""

import os

from swifsite.client import ClientError, UsageError
from swifsite.client.arguments import Command
from swifsite.client.swif2.common import Options


def output(options: Options) -> None:
    if len(options["words"]) != 2 or not options["words"][0]:
        raise UsageError("output needs LOCAL REMOTE")
    local, remote = options["words"]
    if not remote.startswith(("/", "file:/", "mss:/")):
        raise UsageError(f"{remote!r} is not an absolute path")
    try:
        place = os.getcwd()
        if any(character < " " for character in local + remote + place):
            raise UsageError("a path holds a line break or another control character")
        stage = os.path.realpath(os.environ.get("SWIF_JOB_STAGE_DIR") or _attempt_directory(place))
        # When run by hand from another directory, a name that is not here refers to the attempt's.
        if "SWIF_JOB_ATTEMPT_ID" not in os.environ and not os.path.exists(local) and not place.startswith(f"{stage}/"):
            place = stage
        for name in ["__swif_outfiles__", *[".swif/outfiles"] * os.path.isdir(f"{stage}/.swif")]:
            # One write, so that calls at the same time do not mix their lines.
            with open(f"{stage}/{name}", "ab", buffering=0) as file:
                file.write(os.fsencode(f"{local}\t{remote}\t{place}\n"))
    except OSError as error:
        raise ClientError(f"{error.filename or 'the working directory'}: {error.strerror}") from None


def _attempt_directory(place: str) -> str:
    while not os.path.isfile(f"{place}/.swif/name"):
        if place == (place := os.path.dirname(place)):
            raise ClientError("this is not an attempt's directory, and SWIF_JOB_STAGE_DIR is not set")
    return place


COMMANDS = [
    Command(
        name,
        "LOCAL REMOTE...",
        summary,
        output,
        [],
        "hists.root /results/run7.root",
        "'match:plots/*.png' /results/run7",
        offline=True,
    )
    for name, summary in [
        ("output", "Add an output, inside a job or in a failed attempt's directory before a bless."),
        ("outfile", "swif1's name for output."),
    ]
]
