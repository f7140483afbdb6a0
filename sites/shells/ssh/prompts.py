"""The steps and prompts of an interactive sign-in, as its user sees them."""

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
    # Answers must quote this id, so that none reaches another prompt or host.
    id: str = ""
    # The USER@HOST that asks, and its banner and instructions. A step may have no prompts.
    asker: str = ""
    text: str = ""
    prompts: list[Prompt] = field(default_factory=list)
    # Why the sign-in failed, or as whom and where it is connected.
    detail: str = ""
    # Whether the connection is kept. It is not if keys were enough.
    kept: bool = False


def printable(text: str, limit: int) -> str:
    """Return a host's text without the characters that could control a terminal or reverse text."""
    text = text[-limit:].replace("\r\n", "\n").expandtabs()
    return "".join(each if each.isprintable() or each == "\n" else " " if each.isspace() else "?" for each in text)
