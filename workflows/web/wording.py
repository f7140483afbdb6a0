"""Rewords reasons and refusals for the pages. Where they name commands and flags, a page names its buttons."""

import re
from collections.abc import Iterator
from functools import cache

from workflows.web import pages

# A name as shlex.quote gives it.
_NAME = r"""(?:(?:'[^']*'|"'")+|[\w@%+=:,./-]*\w)"""
_LOGIN = rf"(?: -site {_NAME})?(?: -name {_NAME})?"

# Each entry is a pattern, the page's words for it, and the route to which the words in brackets link.
# A pattern matches a whole phrase of Swif's, so that users' own words are left as they are.
PHRASES = [
    (r"(?<=suspended; )swif2 run starts it", "[Run] starts it", "workflow"),
    (rf"start it with: swif2 run {_NAME}", "[Run] starts it", "workflow"),
    (r"raise -(?:error|phase|job)limit", "raise it in [Limits]", "limits"),
    (r", with modify-jobs(?=;| if)", ", with Modify", ""),
    (r"name another with -redirect OLD NEW, then go on", "name another with Modify, which runs the job again", ""),
    (r"elsewhere, with this or with -output LOCAL REMOTE", "elsewhere with Modify, which runs the job again", ""),
    (r"(?<=go with it), such as -ram mult 2", ", such as multiplying the memory by 2", ""),
    (r"(?<=batch jobs there; wait), or retry or abandon them with -force", " until they are confirmed gone", ""),
    (r"(?<=storage )with swif2 modify-storage", "under [Your logins]", "logins"),
    (rf"run swif2 connect{_LOGIN}", "press Connect under [Your logins]", "logins"),
    (rf"run swif2 test-login{_LOGIN}", "press Test under [Your logins]", "logins"),
    (r"run `?swif2 globus-login(?:`, or use the Logins page)?", "sign in to Globus under [Your logins]", "logins"),
    # These tell what a rule did. Its flags are left out, because the Rules tab shows them.
    (r" \(-problems .{,2000}? -then \w+\)", "", ""),
    (r"(?<=retried with )-ram ", "memory ", ""),
    (r"(?<=retried with )-(?=time |disk )|(?<=\w, )-(?=(?:time|disk) \d)", "", ""),
]


@cache
def _all_phrases() -> tuple[list[tuple[str, str, str]], re.Pattern[str]]:
    phrases = [*PHRASES, *(phrase for plugin in pages.of_all_kinds() for phrase in plugin.phrases)]
    return phrases, re.compile("|".join(f"({pattern})" for pattern, _, _ in phrases))


def pieces(text: str) -> Iterator[tuple[str, str]]:
    """Split the reworded text into pieces, each with the route to which it links, or an empty string."""
    at, (phrases, any_phrase) = 0, _all_phrases()
    for found in any_phrase.finditer(text):
        _, words, route = phrases[(found.lastindex or 0) - 1]
        before, _, rest = words.partition("[")
        control, _, after = rest.partition("]")
        yield from [(text[at : found.start()] + before, ""), (control, route), (after, "")]
        at = found.end()
    yield text[at:], ""


def for_pages(text: object) -> str:
    return "".join(words for words, _ in pieces(str(text)))
