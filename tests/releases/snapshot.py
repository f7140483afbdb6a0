"""A whole installation as lines of JSON: its rows as they were stored, its sites' files, and its batch jobs."""

import base64
import json
import os
import stat
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from django.apps import apps
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from sites.batch import Request
from tests.standins.batch import BatchJob

STORED = Path(__file__).parent
# The rows hold digests of paths, so the files must always lie in the same place.
TOP = Path("/tmp/swif-release")
SECRET_KEY, PASSWORD, SSH_KEY = "the secret key of the snapshots", "a long phrase", "what stands for a private key"
# Migrating makes these.
LEFT_OUT = {"django_content_type", "auth_permission"}


def write(path, cluster, **facts):
    head = {"migrations": MigrationLoader(None).graph.leaf_nodes(), "at": timezone.now().isoformat(), **facts}
    jobs = [{"batch_job": asdict(job) | {"started_at": None}} for job in cluster.jobs]
    lines = [head, *_rows(), *_files(), *jobs]
    path.write_text("".join(json.dumps(line, separators=(",", ":"), default=_plain) + "\n" for line in lines))


def _plain(value):
    return {"base64": base64.b64encode(value).decode()} if isinstance(value, bytes) else str(value)


def _rows():
    tables = {model._meta.db_table for model in apps.get_models(include_auto_created=True)} - LEFT_OUT
    with connection.cursor() as cursor:
        for table in sorted(tables):
            cursor.execute(f"SELECT * FROM {table}")
            yield {"table": table, "columns": [column[0] for column in cursor.description]}
            yield from cursor.fetchall()


def _files():
    """The wrappers have most of their paragraphs in common, so a file lists the numbers of its own."""
    numbers = {}
    for path in sorted(TOP.rglob("*")):
        found, line = path.lstat(), {"file": str(path.relative_to(TOP))}
        if path.is_symlink():
            yield line | {"link": str(path.readlink())}
        elif path.is_dir():
            yield line | {"mode": found.st_mode}
        else:
            paragraphs = path.read_text().split("\n\n")
            for each in (each for each in paragraphs if each not in numbers):
                numbers[each] = len(numbers)
                yield {"paragraph": each}
            yield line | {
                "mode": found.st_mode,
                "time": int(found.st_mtime),
                "text": list(map(numbers.get, paragraphs)),
            }


def _read(path):
    return list(map(json.loads, path.read_text().splitlines()))


def tables(path):
    """Each that has rows, with its columns as SQL."""
    found = []
    for line in _read(path):
        match line:
            case {"table": table, "columns": columns}:
                found.append((table, ", ".join(f"`{each}`" for each in columns), rows := []))
            case [*row]:
                rows.append([base64.b64decode(it["base64"]) if isinstance(it, dict) else it for it in row])
    return [each for each in found if each[2]]


def load(path, cluster, clock):
    """Takes the empty database back to the snapshot's migrations, fills it, and migrates it. Returns the facts."""
    head, *lines = _read(path)
    clock.move_to(datetime.fromisoformat(head["at"]))
    then, today = dict(head["migrations"]), MigrationLoader(None).graph.leaf_nodes()
    MigrationExecutor(connection).migrate([(app, then.get(app)) for app, _ in today])
    with connection.constraint_checks_disabled(), transaction.atomic(), connection.cursor() as cursor:
        for table, columns, rows in tables(path):
            cursor.execute(f"DELETE FROM {table}")
            cursor.execute(f"SELECT * FROM {table}")
            same = {f"`{each[0]}`" for each in cursor.description} == set(columns.split(", "))
            assert same, f"a migration of {table} was edited; see CONTRIBUTING.md"
            cursor.executemany(f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)
    MigrationExecutor(connection).migrate(today)
    paragraphs = []
    for line in lines:
        match line:
            case {"batch_job": job}:
                cluster.jobs.append(BatchJob(**job | {"request": Request(**job["request"])}))
            case {"paragraph": text}:
                paragraphs.append(text)
            case {"file": _}:
                _make_file(paragraphs, **line)
    return head


def _make_file(paragraphs, file, link="", mode=0, time=0, text=()):
    path = TOP / file
    if link:
        path.symlink_to(link)
    elif stat.S_ISDIR(mode):
        path.mkdir(mode=stat.S_IMODE(mode))
    else:
        path.write_text("\n\n".join(paragraphs[number] for number in text))
        path.chmod(stat.S_IMODE(mode))
        os.utime(path, (time, time))


def jobs_of(swif):
    """How the API says that each job stands."""
    return {
        f"{workflow['name']}/{job['name']}/{job['id']}": job["problem"] or job["progress"]
        for workflow in swif.server.pages("workflows/")
        for job in swif.server.pages("jobs/", workflow=workflow["id"])
    }
