"""What `swif2`, `pipeline` and `datacat` share: starting, printing, prompting and exiting."""

import os
import sys
from collections.abc import Callable, Sequence

from swifsite.client import ClientError
from swifsite.client.cli.display import one_line

FAILED = 1


def complain(name: str, error: ClientError) -> None:
    print(f"{name}: {one_line(error)}", file=sys.stderr)


def main(run: Callable[[Sequence[str]], int]) -> None:
    # A name that the terminal's encoding lacks must not stop the output.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        # As in `swif2 status W -jobs | head`. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    sys.exit(code)
