"""Fills an empty catalog with a million datasets. It runs in a process of its own, with the server's settings."""

import json
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache

import django

django.setup()

from django.contrib.auth import get_user_model  # noqa: E402
from django.db import connection, transaction  # noqa: E402

from sites.db.chunks import chunks  # noqa: E402
from sites.db.text import sort_name  # noqa: E402
from transfers.catalog import index, metadata, tree  # noqa: E402
from transfers.catalog.models import BLOCK_SIZE, Attribute, Dataset, Location, Version  # noqa: E402

DATASETS = 1_000_000
KINDS = ["RAW", "DIGI", "RECON", "MERIT", "CAL", "SVAC", "GCR", "FT1", "FT2", "LS1"]
PERIODS, WEEKS = 10, 20
FIRST_RUN = 200_000
START = datetime(2020, 1, 1, tzinfo=UTC)
COLUMNS = {
    Dataset: "id container_id name data_type file_format owner_id latest_id version_number registered_at superseded"
    " site scan_status size sort_name",
    Version: "id dataset_id number metadata superseded created_at",
    Location: "version_id site path path_key current master owner_id created_at scan_status scan_note size checksum",
    Attribute: "dataset_id name value",
}

sort_key, to_json = cache(metadata.sort_key), cache(metadata.to_json)


def group_of(number):
    week = number * PERIODS * WEEKS // DATASETS
    return f"/Data/period{week // WEEKS}/week{week % WEEKS}/{KINDS[number % len(KINDS)]}"


@cache
def start_of(run):
    moment = START + timedelta(minutes=run - FIRST_RUN)
    return moment, f"{moment:%Y-%m-%d %H:%M:%S}"


def add_block(ids, owner, groups):
    """Runs follow one another, each with a dataset of every kind. Sizes, energies and qualities are scattered."""
    rows, spanned = defaultdict(list), []
    for id in ids:
        run, kind, size = FIRST_RUN + (id - 1) // len(KINDS), KINDS[(id - 1) % len(KINDS)], id * 2654435761 % 2**32
        name, group, (start, at) = f"r{run}_{kind.lower()}", groups[group_of(id - 1)].id, start_of(run)
        quality = "bad" if size % 20_011 == 0 else "fair" if size % 53 == 0 else "good"
        items = {"nRun": run, "nEnergy": size % 100_000 / 10, "sQuality": quality, "tStart": start}
        rows[Dataset].append(
            (id, group, name, kind, "root", owner, id, 0, at, False, "SLAC", "OK", size, sort_name(name))
        )
        rows[Version].append((id, id, 0, json.dumps(items | {"tStart": to_json(start)}), False, at))
        # The digests are made up, and in order. No timed search reads them.
        key = f"{id:032x}"
        rows[Location].append((id, "SLAC", f"/data/{name}", key, True, True, owner, at, "OK", "", size, f"md5:{key}"))
        rows[Attribute] += [(id, item, sort_key(value)) for item, value in items.items()]
        spanned.append((group, name, rows[Dataset][-1][-1], kind, start, "SLAC", size, *items.values()))
    with connection.cursor() as cursor:
        for model, columns in COLUMNS.items():
            names = [connection.ops.quote_name(name) for name in columns.split()]
            sql = f"INSERT INTO {model._meta.db_table} ({', '.join(names)}) VALUES ({', '.join(['%s'] * len(names))})"
            cursor.executemany(sql, rows[model])
    index.add_names({id: name for id, _, name, *_ in rows[Dataset]})
    fields = [*index.FIXED, "registered_at", "site", "size", *map(index.span_name, items)]
    columns = zip(fields, zip(*spanned, strict=True), strict=True)
    index.widen((ids[0], field, sort_key(end(values))) for field, values in columns for end in (min, max))


@contextmanager
def indexed_afterwards():
    # MariaDB's foreign key needs that one.
    indexes = [(model, it) for model in COLUMNS for it in model._meta.indexes if it.name != "dataset_container"]
    with connection.schema_editor() as editor:
        for each in indexes:
            editor.remove_index(*each)
    with connection.constraint_checks_disabled():
        yield
    with connection.schema_editor() as editor:
        for each in indexes:
            editor.add_index(*each)


def fill():
    owner = get_user_model().objects.get(owns_server=True).id
    groups = tree.make(owner, dict.fromkeys(map(group_of, range(DATASETS)), tree.GROUP))
    with indexed_afterwards():
        for starts in chunks(range(0, DATASETS + 1, BLOCK_SIZE), 50):
            with transaction.atomic():
                for start in starts:
                    add_block(range(max(start, 1), min(start + BLOCK_SIZE, DATASETS + 1)), owner, groups)


if __name__ == "__main__":
    fill()
