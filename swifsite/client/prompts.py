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
