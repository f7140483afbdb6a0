"""What the sources of inputs are like, as their owner sees them."""

from collections.abc import Collection

from sites.database import chunks
from sites.models import Login
from sites.shells import call, library
from transfers.movers import Source

NO_SUCH_FILE = "No such file or directory"


def on_disk(home: Login, paths: Collection[str]) -> dict[str, Source]:
    found = dict.fromkeys(paths, Source(error=NO_SUCH_FILE, absent=True))
    calls = [call("examine", *chunk) for chunk in chunks(paths, 100)]
    for path, stamp, error in home.shell().ask(library("transfers", "sources.sh"), calls) if calls else ():
        found[path] = (
            Source(error=error, absent=error == NO_SUCH_FILE) if error else Source(int(stamp.split()[0]), stamp)
        )
    return found
