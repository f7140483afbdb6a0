import sys


def ask_secret(prompt: str) -> str:
    """At a terminal, without echo. Otherwise the first line of the standard input."""
    try:
        if sys.stdin and sys.stdin.isatty():
            from getpass import getpass

            return getpass(prompt)
        return sys.stdin.readline().rstrip("\r\n") if sys.stdin else ""
    except (EOFError, UnicodeDecodeError):
        return ""


def ask_line(prompt: str, *, echo: bool) -> str | None:
    """Shows the prompt even if the answer comes from a pipe. None if there is no more input."""
    try:
        if not echo and sys.stdin and sys.stdin.isatty():
            from getpass import getpass

            return getpass(prompt)
        print(prompt, end="" if sys.stdin and sys.stdin.isatty() else "\n", file=sys.stderr, flush=True)
        line = sys.stdin.readline() if sys.stdin else ""
    except (EOFError, UnicodeDecodeError):
        return None
    return line.rstrip("\r\n") if line else None
