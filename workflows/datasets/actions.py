"""What users do to the data catalog. Everyone but viewers may read it and add to it, and each entry has an owner."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from django.contrib.auth import get_user_model
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q

from sites.models import Site
from sites.users import User
from transfers.catalog import errors, index, tree, updates
from transfers.catalog.locations import Place
from transfers.catalog.metadata import Metadata, merged
from transfers.catalog.models import Container, Dataset, Version
from transfers.catalog.registration import Check, Registration
from transfers.catalog.registration import register as register_all
from transfers.catalog.search.conditions import beginning
from workflows.datasets import lineage
from workflows.errors import Invalid, NameTaken, NotFound
from workflows.models import Attempt
from workflows.permissions import Right, may, require


@contextmanager
def reading(user: User) -> Iterator[None]:
    """Require the right to read the catalog, and turn the catalog's errors into the engine's."""
    require(user, Right.READ_CATALOG)
    try:
        yield
    except errors.Refused as refusal:
        kinds = {errors.Absent: NotFound, errors.Taken: NameTaken}
        raise kinds.get(type(refusal), Invalid)(str(refusal)) from refusal


@contextmanager
def _writing(user: User) -> Iterator[Check]:
    require(user, Right.CHANGE_CATALOG, user)
    allowed, accounts = {user.id}, get_user_model().objects

    def check(owner_id: int, path: str) -> None:
        if owner_id not in allowed and not may(user, Right.CHANGE_CATALOG, owner := accounts.get(id=owner_id)):
            raise PermissionDenied(f"{user} may not change {path}, which is {owner}'s")
        allowed.add(owner_id)

    with reading(user), transaction.atomic():
        yield check


def default_site() -> str:
    home = Site.find_home()
    return home.name if home else "home"


def register(
    user: User,
    owner: User,
    registrations: Sequence[Registration],
    attempt_id: int | None = None,
    sources: lineage.Sources = lineage.NO_SOURCES,
) -> list[Version]:
    """Register all of the datasets or none. If the attempt is the owner's, record that it made them."""
    # The crawler opens the files as the owner, so an operator may not register them.
    require(user, Right.REGISTER, owner)
    with _writing(user) as check:
        versions = register_all(owner.id, registrations, check)
        if attempt_id and Attempt.objects.filter(id=attempt_id, workflow__owner=owner).exists():
            lineage.link(attempt_id, versions, sources)
        lineage.adopt(each.place.path for each in registrations)
    return versions


def add_locations(user: User, owner: User, places: Sequence[tuple[str, Place]]) -> None:
    require(user, Right.REGISTER, owner)
    with _writing(user) as check:
        updates.add_locations(owner.id, places, check)
        lineage.adopt(place.path for _, place in places)


def add_metadata(user: User, changes: Sequence[tuple[str, Metadata]]) -> None:
    with _writing(user) as check:
        updates.add_metadata(changes, check)


def make_folders(user: User, paths: Sequence[str]) -> None:
    with _writing(user):
        index.lock()
        tree.make(user.id, {path: tree.FOLDER for path in paths if path != "/"})


def make_container(user: User, owner: User, path: str, kind: str, description: str, metadata: Metadata) -> Container:
    require(user, Right.REGISTER, owner)
    with _writing(user):
        index.lock()
        if path == "/" or tree.containers([path]):
            raise NameTaken(f"{path} exists")
        container = tree.make(owner.id, {path: kind})[path]
        container.description, container.metadata = description, merged({}, metadata)
        container.save()
    return container


def edit_location(user: User, label: str, site: str, facts: Mapping[str, object]) -> None:
    with _writing(user) as check:
        updates.edit_location(label, site, facts, check)


def remove_location(user: User, label: str, site: str) -> None:
    with _writing(user) as check:
        updates.remove_location(label, site, check)


def remove_dataset(user: User, label: str) -> None:
    with _writing(user) as check:
        updates.remove_dataset(label, check)


def remove_container(user: User, path: str) -> None:
    with _writing(user) as check:
        updates.remove_container(path, check)


def rescan(user: User, label: str) -> int:
    """Rescan a dataset, or those under a container that the user may change. Return the number of locations."""
    with _writing(user) as check:
        if isinstance(entry := tree.entry(label), Version):
            check(entry.dataset.owner_id, entry.dataset.path)
            return updates.rescan(Dataset.objects.filter(id=entry.dataset_id))
        containers = Container.objects.filter(beginning("path", label.rstrip("/") + "/") | Q(path=label))
        datasets = Dataset.objects.filter(container__in=containers)
        return updates.rescan(datasets if may(user, Right.OPERATE) else datasets.filter(owner_id__in=user.account_ids))
