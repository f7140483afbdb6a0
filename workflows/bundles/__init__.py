"""Bundles: batch jobs that each run many attempts, one after another.

Attempts of a workflow that ask for the same things share a queue, which is a directory of tickets. Bundles take tickets
from it, and run the attempts' own wrappers. A ticket is only a pointer: the wrapper's start record decides who runs an
attempt. So a ticket or a bundle may be lost or doubled, and still no attempt runs twice.

$SWIF_DIR/.swif/bundles-<login>/
    queue-<digest>/<attempt>-<token>   a ticket, with the attempt's batch name and its directory
    bundle-<token>/run, log            a bundle's script, and the batch system's messages
    bundle-<token>/start               its lock, which the server takes to keep a queued bundle from ever running
    bundle-<token>/took                it has taken an attempt
    bundle-<token>/busy.<slot>         where it runs several attempts at once: not empty while this slot has one
    bundle-<token>/closed              it is to end as soon as it finds no ticket
    bundle-<token>/retired             it is to take no more tickets
    bundle-<token>/end, failed         it has ended, and each of its attempts has a verdict, or one may have none
"""


def top_directory(root: str, login_id: int) -> str:
    return f"{root}/.swif/bundles-{login_id}"


def queue_directory(root: str, login_id: int, queue: str) -> str:
    return f"{top_directory(root, login_id)}/queue-{queue}"


def bundle_directory(root: str, login_id: int, name: str) -> str:
    """Return the directory of the bundle with this batch name, which ends with a token."""
    return f"{top_directory(root, login_id)}/bundle-{name.rpartition('-')[2]}"
