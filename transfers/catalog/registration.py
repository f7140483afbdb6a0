"""Registers new versions of datasets, and creates any folders, groups and datasets that they need."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from django.db.models import Max
from django.utils import timezone

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from sites.db.text import sort_name
from transfers.catalog import index, locations, tree
from transfers.catalog.errors import Refused, Taken
from transfers.catalog.locations import Place
from transfers.catalog.metadata import Metadata, merged
from transfers.catalog.models import Dataset, Version

# Raises if the caller may not change what belongs to the user with that id, at that path.
Check = Callable[[int, str], None]


@dataclass(frozen=True)
class Registration:
    folder: str
    name: str
    data_type: str
    place: Place
    group: str = ""
    file_format: str = ""
    metadata: Metadata = field(default_factory=dict)
    # Default: one more than the latest.
    version: int | None = None
    replace: bool = False

    @property
    def container(self) -> str:
        return f"{self.folder.rstrip('/')}/{self.group}" if self.group else self.folder

    @property
    def path(self) -> str:
        return f"{self.container}/{self.name}"


def register(owner_id: int, registrations: Sequence[Registration], check: Check) -> list[Version]:
    """Register the versions and return them in order. Call this in a transaction."""
    index.lock()
    made: list[Version] = []
    for chunk in chunks(registrations):
        datasets = _datasets(owner_id, chunk, check)
        versions = _versions(chunk, datasets)
        locations.add(owner_id, [(version, each.place) for each, version in versions], master=True)
        index.refresh([dataset.id for dataset in datasets.values()], attributes=True)
        made += [version for _, version in versions]
    return made


def _datasets(owner_id: int, registrations: Sequence[Registration], check: Check) -> dict[str, Dataset]:
    if any(each.container == "/" for each in registrations):
        raise Refused("a dataset needs a folder, and cannot lie in / itself")
    groups = {each.container: tree.GROUP for each in registrations if each.group}
    containers = tree.make(owner_id, {each.container: "" for each in registrations} | groups)
    found = tree.datasets({each.path for each in registrations})
    for dataset in found.values():
        check(dataset.owner_id, dataset.path)
    new: dict[str, Registration] = {}
    for each in (each for each in registrations if each.path not in found):
        new.setdefault(each.path, each)
    for clash in tree.containers(new).values():
        raise Taken(f"{clash} is a {clash.kind}")
    rows = [
        {"container_id": containers[each.container].id, "owner_id": owner_id, "sort_name": sort_name(each.name)}
        | {"name": each.name, "data_type": each.data_type, "file_format": each.file_format}
        for each in new.values()
    ]
    insert_rows(Dataset, rows)
    found |= tree.datasets(new)
    index.add_names({found[path].id: each.name for path, each in new.items()})
    for each in registrations:
        if (data_type := found[each.path].data_type) != each.data_type:
            raise Taken(f"{each.path} has the data type {data_type}, not {each.data_type}")
    return found


def _versions(
    registrations: Sequence[Registration], datasets: dict[str, Dataset]
) -> list[tuple[Registration, Version]]:
    # Whether each version is superseded, by dataset and number.
    taken: dict[int, dict[int, bool]] = defaultdict(dict)
    old = Version.objects.filter(dataset_id__in=[each.id for each in datasets.values() if each.latest_id])
    for dataset_id, number, superseded in old.values_list("dataset_id", "number", "superseded"):
        taken[dataset_id][number] = superseded
    new: dict[tuple[int, int], Registration] = {}
    for each in registrations:
        dataset_id = datasets[each.path].id
        number = _number(each, taken[dataset_id])
        if number in taken[dataset_id]:
            Version.objects.filter(dataset_id=dataset_id, number=number).delete()
        taken[dataset_id][number] = False
        new[dataset_id, number] = each
    last_id, now = Version.objects.aggregate(last=Max("id"))["last"] or 0, timezone.now()
    rows = [
        {"dataset_id": id, "number": number, "metadata": merged({}, each.metadata), "created_at": now}
        for (id, number), each in new.items()
    ]
    insert_rows(Version, rows)
    # MySQL does not return the ids. Under the lock, the newest rows are these.
    made = [(new[row.dataset_id, row.number], row) for row in Version.objects.filter(id__gt=last_id).order_by("id")]
    for each, version in made:
        version.dataset = datasets[each.path]
    return made


def _number(each: Registration, taken: dict[int, bool]) -> int:
    if each.version is not None and (each.replace or each.version not in taken):
        return each.version
    # A rerun asks for the number that its first run had.
    if each.version is None or taken[each.version]:
        return max(taken, default=-1) + 1
    raise Taken(f"{each.path} already has a version {each.version}")
