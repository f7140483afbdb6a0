"""The manual's examples, so that tests run what it says."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def example(page, marker):
    """The one block of code on that page that holds the marker."""
    blocks = re.findall(r"(?ms)^```\w*\n(.*?)^```", (CHECKOUT / "docs" / page).read_text())
    (found,) = [block for block in blocks if marker in block]
    return found
