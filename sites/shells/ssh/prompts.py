"""What a user is shown of a sign-in that they answer themselves."""

from dataclasses import dataclass, field
from enum import StrEnum

# A sign-in ends if it takes longer. Most hosts end it sooner: sshd's LoginGraceTime is 2 minutes by default.
SIGN_IN_SECONDS = 300
MOST_PROMPTS = 20
LONGEST_PROMPT = 4000
LONGEST_TEXT = 20_000
LONGEST_ANSWER = 1024


class State(StrEnum):
    ASKING = "asking"
    CONNECTED = "connected"
    FAILED = "failed"


@dataclass(frozen=True)
class Prompt:
    text: str
    # Whether the answer may be shown as it is typed.
    echo: bool


@dataclass(frozen=True)
class Step:
    state: str
    # The answers must name it, so that none goes to another prompt, or to another host.
    id: str = ""
    # USER@HOST, which asks, and its banner and instructions. It may have only those, and no prompts.
    asker: str = ""
    text: str = ""
    prompts: list[Prompt] = field(default_factory=list)
    # Why it failed, or as whom and where it is connected.
    detail: str = ""
    # Whether the connection is kept. It is not if keys were enough.
    kept: bool = False


def printable(text: str, limit: int) -> str:
    """A host's words, without the characters that could control a terminal or turn text around."""
    text = text[-limit:].replace("\r\n", "\n").expandtabs()
    return "".join(each if each.isprintable() or each == "\n" else " " if each.isspace() else "?" for each in text)
