"""Turns paths with wildcards into the folders and groups that a search looks in."""

import operator
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import reduce

from django.db.models import Q

from transfers.catalog import tree
from transfers.catalog.errors import Refused
from transfers.catalog.models import MAX_CONTAINER_PATH, Container
from transfers.catalog.search.conditions import AllOf, Condition, Term, beginning, matching
from transfers.catalog.search.fields import CONTAINER

EVERYWHERE = "/**"
KINDS = {"$": tree.FOLDER, "^": tree.GROUP}
MAX_PATTERNS = 20
# Up to this many containers are listed in the SQL, which gives the best plans. More are left to a subquery.
FEW = 200
MAX_LISTED = 20_000


def within(patterns: Sequence[str]) -> Condition:
    """Match paths. * and ? match within a name, and ** any names. A final $ takes only folders, and ^ only groups."""
    if len(patterns) > MAX_PATTERNS:
        raise Refused(f"a search can have at most {MAX_PATTERNS} paths")
    if not patterns or EVERYWHERE in patterns:
        return AllOf()
    containers = Container.objects.filter(reduce(operator.or_, map(_selected, patterns))).values_list("id", flat=True)
    ids = list(containers[: FEW + 1])
    return Term(CONTAINER, Q(container_id__in=containers if len(ids) > FEW else ids))


def _selected(pattern: str) -> Q:
    if not pattern.startswith("/") or len(pattern) > MAX_CONTAINER_PATH or re.search("[\0\ud800-\udfff]", pattern):
        raise Refused(f"{pattern[:60]!a} is not a path in the catalog, such as /Data/** or /Data/*/raw")
    kind = Q(kind=KINDS[pattern[-1]]) if pattern[-1] in KINDS else Q()
    names = [name for name in pattern.rstrip("$^").split("/") if name]
    plain = next((position for position, name in enumerate(names) if re.search("[*?]", name)), len(names))
    top, rest = "/" + "/".join(names[:plain]), names[plain:]
    # A misspelt folder must not look like an empty one.
    tree.container(top)
    if any("**" in name and name != "**" for name in rest):
        raise Refused(f"in {pattern}, ** must stand alone between slashes")
    below = beginning("path", top.rstrip("/") + "/")
    if "**" not in rest:
        # With the number of slashes fixed, no * can take one.
        return kind & matching("path", "/" + "/".join(names)) & Q(depth=len(names))
    if rest == ["**"]:
        return kind & (below | Q(path=top))
    if rest[:-1] == ["**"]:
        return kind & below & matching("name", rest[-1])
    candidates = Container.objects.filter(below & kind).values_list("id", "path")
    ids = [id for id, path in candidates if _fits(path.split("/")[1 + plain :], rest)]
    if len(ids) > MAX_LISTED:
        raise Refused(f"{pattern} matches more than {MAX_LISTED} folders and groups")
    return Q(id__in=ids)


def _fits(names: Sequence[str], pattern: Sequence[str]) -> bool:
    # Each number of names that the pattern so far can have matched.
    matched = {0}
    for part in pattern:
        if part == "**":
            matched = set(range(min(matched), len(names) + 1))
        else:
            matched = {at + 1 for at in matched if at < len(names) and fnmatchcase(names[at], part.replace("[", "[[]"))}
        if not matched:
            return False
    return len(names) in matched
