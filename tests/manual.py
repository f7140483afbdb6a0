"""The manual's examples, so that tests run what it says."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def example(page, marker):
    """The one block of code on that page that holds the marker."""
    blocks = re.findall(r"(?ms)^```\w*\n(.*?)^```", (CHECKOUT / "docs" / page).read_text())
    (found,) = [block for block in blocks if marker in block]
    return found


def blocks(page, moved=None):
    """Each block of code on the page: its language, the name of the file that it is, if any, and its text."""
    text = (CHECKOUT / "docs" / page).read_text()
    for theirs, ours in (moved or {}).items():
        assert theirs in text
        text = text.replace(theirs, str(ours))
    return re.findall(r'(?ms)^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', text)
