"""Find the ancestors and descendants of a dataset's version, from the links that lineage.py has recorded."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import F, QuerySet

from sites.db.chunks import chunks
from transfers.catalog.models import Version
from transfers.catalog.replicas import checksums_differ
from workflows.models import Ingredient, Product
from workflows.models.product import Basis

MAX_RELATIVES = 1000
MAX_GENERATIONS = 50
MAX_LINKS = 20_000
PARENT, LINK = "origin__ingredients__version_id", ("origin__ingredients__basis", "origin__ingredients__id")

# Rows of a parent's or a child's id, the id of the version that led to it, and the LINK fields.
Links = QuerySet[Product, tuple[Any, ...]]


@dataclass(frozen=True)
class Relative:
    version: Version
    # 1 for a parent or a child.
    generation: int
    # The version, one generation nearer, through which it is related.
    through: Version
    # How the link between the two versions is known.
    basis: Basis

    @property
    def inferred(self) -> bool:
        return self.basis != Basis.INPUT


@dataclass(frozen=True)
class Relatives:
    # Each relative appears once, after the version through which it is most closely related.
    found: list[Relative]
    complete: bool


def ancestors(version: Version, generations: int = MAX_GENERATIONS, most: int = MAX_RELATIVES) -> Relatives:
    def parents(ids: list[int]) -> Links:
        products = Product.objects.filter(version_id__in=ids, origin__ingredients__version__isnull=False)
        return products.values_list(PARENT, "version_id", *LINK)

    return _relatives(version, parents, generations, most)


def descendants(version: Version, generations: int = MAX_GENERATIONS, most: int = MAX_RELATIVES) -> Relatives:
    def children(ids: list[int]) -> Links:
        return Product.objects.filter(origin__ingredients__version_id__in=ids).values_list("version_id", PARENT, *LINK)

    return _relatives(version, children, generations, most)


def _relatives(version: Version, step: Callable[[list[int]], Links], generations: int, most: int) -> Relatives:
    seen, frontier, complete = {version.id}, [version.id], True
    branches = defaultdict(list)
    for generation in range(1, generations + 2):
        # A relative has a row for each link to it. The last row wins, so declared links sort last.
        rows = sorted(step(frontier)[:MAX_LINKS], key=lambda row: (row[0], row[2] == Basis.INPUT, row[1]))
        wrong = _disproved({link for _, _, basis, link in rows if basis == Basis.LATER})
        new = {id: (through, Basis(basis)) for id, through, basis, link in rows if id not in seen and link not in wrong}
        frontier = list(new)[: most + 1 - len(seen) if generation <= generations else 0]
        complete &= len(frontier) == len(new) and len(rows) < MAX_LINKS
        if not frontier:
            break
        seen.update(frontier)
        for id in frontier:
            branches[new[id][0]].append((id, new[id][1]))
    versions = Version.objects.select_related("dataset__container").in_bulk(seen)

    def below(through: Version, generation: int) -> Iterator[Relative]:
        for id, basis in branches[through.id]:
            if id in versions:
                yield Relative(versions[id], generation, through, basis)
                yield from below(versions[id], generation + 1)

    return Relatives(list(below(version, 1)), complete)


def _disproved(ingredient_ids: Collection[int]) -> set[int]:
    """Return the links for which the crawler has found that the registered file is not the one that was read."""
    there = Ingredient.objects.filter(version__locations__path=F("path"))
    facts = there.values_list("id", "checksum", "version__locations__checksum")
    return {id for ids in chunks(ingredient_ids) for id, *both in facts.filter(id__in=ids) if checksums_differ(*both)}
