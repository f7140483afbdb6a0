"""Maintains what searches read: each dataset's copy of its latest version and master, its attributes and its block."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from django.db.models import OuterRef, Subquery, Value
from django.db.models.functions import Concat

from sites.db.bulk import delete_rows, insert_rows, update_rows
from sites.db.chunks import chunks
from transfers import queue
from transfers.catalog import metadata
from transfers.catalog.models import BLOCK_SIZE, Attribute, Block, Dataset, Location, Span, Version

# No user has this id.
CATALOG_LOCK = 0
OF_VERSION = {"latest_id": "id", "version_number": "number", "registered_at": "created_at", "superseded": "superseded"}
OF_MASTER = ("site", "scan_status", "size", "event_count", "run_min", "run_max")
FIXED = ("container_id", "name", "sort_name", "data_type")
# Blocks have spans for these columns, and for all metadata.
SPANNED = (*FIXED, "registered_at", "site", "size", "event_count", "run_min", "run_max")


def lock() -> None:
    """Keep everyone else from changing the catalog until the transaction ends. It is the last lock to be taken."""
    queue.lock(CATALOG_LOCK)


def span_name(metadata_name: str) -> str:
    return f".{metadata_name}"


def add_names(names: Mapping[int, str]) -> None:
    by_block = defaultdict(list)
    for dataset_id, name in names.items():
        by_block[dataset_id // BLOCK_SIZE].append(f"{name}/")
    for number, new in by_block.items():
        if not Block.objects.filter(number=number).update(names=Concat("names", Value("".join(new)))):
            Block.objects.create(number=number, names="".join(new))


def refresh(dataset_ids: Iterable[int], *, attributes: bool = False) -> None:
    """Update the index after any change to these datasets. Pass `attributes` if their metadata may have changed."""
    newest = Version.objects.filter(dataset=OuterRef("id")).order_by("-number").values("id")[:1]
    for ids in chunks(set(dataset_ids)):
        datasets = Dataset.objects.filter(id__in=ids).values(*FIXED, version=Subquery(newest))
        fixed = {row["version"]: row for row in datasets}
        versions = list(Version.objects.filter(id__in=fixed).values("dataset_id", "metadata", *OF_VERSION.values()))
        masters = Location.objects.filter(version_id__in=fixed, master=True).values("version_id", *OF_MASTER)
        of_master = {row.pop("version_id"): row for row in masters}
        copies: dict[int, dict[str, object]] = {}
        keys, items = [], []
        for version in versions:
            id = version["dataset_id"]
            copies[id] = {copy: version[field] for copy, field in OF_VERSION.items()} | of_master[version["id"]]
            columns = {**fixed[version["id"]], **copies[id]}
            keys += [(id, name, metadata.sort_key(columns[name])) for name in SPANNED if columns[name] is not None]
            for name, value in version["metadata"].items() if attributes else ():
                items.append({"dataset_id": id, "name": name, "value": metadata.key_of(value)})
        update_rows(Dataset, copies)
        if attributes:
            delete_rows(Attribute.objects.filter(dataset_id__in=ids))
            insert_rows(Attribute, items)
        widen(keys + [(item["dataset_id"], span_name(item["name"]), item["value"]) for item in items])


def widen(keys: Iterable[tuple[int, str, str]]) -> None:
    """Widen the spans to include these sort keys, each given with its dataset's id and its span's name."""
    new = defaultdict(list)
    for dataset_id, field, key in keys:
        new[dataset_id // BLOCK_SIZE, field].append(key)
    wider = {}
    for span in Span.objects.filter(block__in={block for block, _ in new}):
        taken = [span.low, span.high, *new.pop((span.block, span.field), ())]
        if (min(taken), max(taken)) != (span.low, span.high):
            wider[span.id] = {"low": min(taken), "high": max(taken)}
    update_rows(Span, wider)
    rows = [{"block": at, "field": field, "low": min(keys), "high": max(keys)} for (at, field), keys in new.items()]
    insert_rows(Span, rows)
