"""Makes a suspended workflow of done, problem and pending jobs quickly, by having the database count out the rows.

    python -m tests.benchmarks.million_fill NAME [--done N] [--problems N] [--pending N] [--site SITE] [--bare]

with the server's settings; or `fill` in a process that has Django; or `through(server, ...)`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from datetime import timedelta

import django

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "swifsite.settings")
    django.setup()

BATCH = 20_000
# One job ended every so many seconds, the last of them now.
PACE = 2
CAUSES = 5
# What a job has been through when it is done, and when it has a problem.
STARTED = [
    ("job", "pending", "attempting"),
    ("attempt", "", "preparing"),
    ("attempt", "preparing", "ready"),
    ("attempt", "ready", "dispatched"),
]
DONE = [("attempt", "dispatched", "reaping"), ("attempt", "reaping", "done"), ("job", "attempting", "done")]
FAILED = [("attempt", "dispatched", "problem")]


class Sql(str):
    """An expression, in which n is the job's number."""


def through(server, name, *flags):
    command = [sys.executable, "-m", "tests.benchmarks.million_fill", name, *map(str, flags)]
    subprocess.run(command, env=server.env, check=True)


def fill(name, *, done=0, problems=0, pending=0, site="", phases=1, bare=False):
    """Job n is fit_n. The problems are scattered among the done, and the pending come last.

    Each job has the tags run (n // 100) and kind (one of three), and unless `bare` an input and an output.
    """
    from django.contrib.auth import get_user_model
    from django.db import transaction
    from django.db.models import Count

    from workflows.actions import lifecycle
    from workflows.formats.swif_json import WorkflowSpec
    from workflows.models import JobCount, Summary

    owner = get_user_model().objects.get(owns_server=True)
    workflow = lifecycle.create(owner, owner, WorkflowSpec(name, site))
    total, ended = done + problems + pending, done + problems
    rows = Rows(workflow, total, ended, problems, phases)
    for start in range(0, total, BATCH):
        with transaction.atomic():
            rows.add_jobs(range(start, min(start + BATCH, total)), bare)
            if numbers := range(start, min(start + BATCH, ended)):
                rows.add_attempts(numbers, bare)
    counted = workflow.jobs.values("progress", "phase", "problem", "site_id", "outcome").annotate(count=Count("id"))
    JobCount.objects.bulk_create(JobCount(workflow=workflow, **row) for row in counted)
    moved = dict.fromkeys(["input_bytes", "output_bytes"], 0 if bare else done * 10**6)
    Summary.objects.filter(workflow=workflow).update(jobs=total, attempts=ended, **moved)
    return workflow


def skip_checks():
    """For this connection only. The rows are right by construction, and a crash would only spoil a benchmark."""
    from django.db import connection

    sqlite = ["PRAGMA foreign_keys = OFF", "PRAGMA synchronous = OFF", "PRAGMA cache_size = -1000000"]
    with connection.cursor() as cursor:
        for statement in sqlite if connection.vendor == "sqlite" else ["SET foreign_key_checks = 0"]:
            cursor.execute(statement)


def wake_trends(workflow):
    """Left to itself, the server's loop would work only a quarter of the time."""
    from django.db import transaction
    from django.utils import timezone

    from sites.loops.leases import wake
    from sites.models import Loop
    from workflows.models import Summary

    with transaction.atomic():
        Summary.objects.filter(workflow=workflow).update(updated_at=timezone.now())
        wake(Loop.TRENDS)


def wait_for_trends(workflow):
    """A server would have read the history as it was made."""
    from sites.models import Sample

    last_event = workflow.events.latest("id").id
    seen = Sample.objects.filter(scope=Sample.Scope.WORKFLOW, subject_id=workflow.id, step=0)
    while not any(sample.figures.get("event") == last_event for sample in seen.all()):
        wake_trends(workflow)
        time.sleep(0.1)


class Rows:
    def __init__(self, workflow, total, ended, problems, phases):
        from django.db import connection
        from django.utils import timezone

        from workflows.models import Attempt, Job

        self.workflow, self.connection, self.sqlite = workflow, connection, connection.vendor == "sqlite"
        self.divided = "/" if self.sqlite else "DIV"
        self.job, self.attempt = (
            Sql(f"{(model.objects.order_by('-id').values_list('id', flat=True).first() or 0) + 1} + n")
            for model in (Job, Attempt)
        )
        self.has_ended = f"n < {ended}"
        self.failed = f"(n * {problems}) % {ended or 1} < {problems}"
        self.phase = Sql(f"n * {phases} {self.divided} {total}")
        self.start = timezone.now() - timedelta(seconds=PACE * ended)
        self.source_key = Sql("1 + (n * 2654435761) % 4294967296")

    def add_jobs(self, numbers, bare):
        from workflows.models import Input, Job, SiteJob, Tag

        before, after = json.dumps([{"local": "out", "remote": "file:/data/out/@"}]).split("@")
        self.insert(
            Job,
            numbers,
            id=self.job,
            workflow_id=self.workflow.id,
            name=self.text("fit_", Sql("n")),
            sort_name=self.text("fit_", Sql("LENGTH(n)"), Sql("n")),
            phase=self.phase,
            outputs="[]" if bare else self.text(before, Sql("n"), after),
            state=self.either("pending", "attempting", "done"),
            progress=self.either("pending", "problem", "done"),
            outcome=self.either("", "", "succeeded"),
            problem=self.either("", "SLURM_FAILED", ""),
            attempt_count=self.either(0, 1, 1),
            latest_attempt_id=self.either(Sql("NULL"), self.attempt, self.attempt),
            site_id=self.workflow.site_id,
            data_key=0 if bare else self.source_key,
        )
        self.insert(SiteJob, numbers, job_id=self.job, site_id=self.workflow.site_id, command="true")
        for tag, value in {"run": f"n {self.divided} 100", "kind": "n % 3"}.items():
            text = self.text("", Sql(f"({value})"))
            self.insert(Tag, numbers, job_id=self.job, workflow_id=self.workflow.id, name=tag, value=text, prefix=text)
        if not bare:
            self.insert(
                Input,
                numbers,
                job_id=self.job,
                local="in",
                remote=self.text("file:/data/in/", Sql("n")),
                source_key=self.source_key,
                needed=self.either(1, 1, 0),
            )

    def add_attempts(self, numbers, bare):
        from sites.logins.selection import places
        from transfers.models import Transfer
        from workflows.models import Attempt, Event

        place = places(self.workflow.owner_id)[self.workflow.site_id]
        where = {"login_id": place.login.id, "storage_id": place.storage.id}
        ended_at, started_at = self.time(f"n * {PACE}"), self.time(f"n * {PACE} - 60 - (n * 7919) % 600")
        cause = Sql(f"(n * 7 {self.divided} 11) % {CAUSES}")
        line = self.text("error of kind ", cause)
        self.insert(
            Attempt,
            numbers,
            id=self.attempt,
            job_id=self.job,
            workflow_id=self.workflow.id,
            **where,
            number=1,
            command="true",
            state=self.either("", "problem", "done"),
            problem=self.either("", "SLURM_FAILED", ""),
            details=self.either("", "exit code 1", ""),
            cause=self.either("", self.text("0000000", cause), ""),
            telling_line=self.either("", line, ""),
            failed_at=self.either(Sql("NULL"), ended_at, Sql("NULL")),
            batch_name=self.text("fit_", Sql("n"), "-0123456789abcdef"),
            batch_id=self.text("", Sql("n")),
            batch_state=self.either("", "FAILED", "COMPLETED"),
            directory=self.text("/nonexistent/swif/jobs/someone/fit_", Sql("n"), "/1"),
            stdout_path=self.text("/nonexistent/swif/logs/someone/fit_", Sql("n"), ".out"),
            stderr_path=self.text("/nonexistent/swif/logs/someone/fit_", Sql("n"), ".err"),
            nodes=self.text("node", Sql("n % 199")),
            created_at=started_at,
            submitted_at=started_at,
            started_at=started_at,
            ended_at=ended_at,
            exit_code=self.either(0, 1, 0),
            cpu_secs=50,
            max_rss_bytes=Sql("1000000 + (n * 104729) % 1000000007"),
            outputs_queued=self.either(0, 0, 1),
            cleaned=self.either(0, 0, 1),
        )
        moves = [(*move, "TRUE") for move in STARTED]
        moves += [(*move, f"NOT {self.failed}") for move in DONE] + [(*move, self.failed) for move in FAILED]
        for subject, old, new, condition in moves:
            self.insert(
                Event,
                numbers,
                condition,
                workflow_id=self.workflow.id,
                job_id=self.job,
                attempt_id=self.attempt if subject == "attempt" else None,
                at=ended_at,
                subject=subject,
                old_state=old,
                new_state=new,
                actor="loop:analysis",
            )
        for direction, local, condition in (
            () if bare else [("input", "in", "TRUE"), ("output", "out", f"NOT {self.failed}")]
        ):
            self.insert(
                Transfer,
                numbers,
                condition,
                attempt_id=self.attempt,
                **where,
                direction=direction,
                local=local,
                remote=self.text(f"file:/data/{local}/", Sql("n")),
                state="done",
                size=10**6,
                carried=True,
                queued_at=started_at,
                finished_at=ended_at,
            )

    def insert(self, model, numbers, condition="TRUE", **given):
        """A row for each of the numbers. Fields that are not given have their defaults."""
        fields = [field for field in model._meta.concrete_fields if field.attname in given or not field.primary_key]
        columns = ", ".join(self.connection.ops.quote_name(field.column) for field in fields)
        values = ", ".join(
            literal(given[field.attname] if field.attname in given else self.default(field)) for field in fields
        )
        first, last = numbers[0], numbers[-1]
        counted = (
            f"WITH RECURSIVE c(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM c WHERE n < {last}) SELECT n FROM c"
        )
        source = counted if self.sqlite else f"SELECT CAST(seq AS SIGNED) AS n FROM seq_{first}_to_{last}"
        select = f"SELECT {values} FROM ({source}) numbers WHERE {condition}"
        with self.connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {model._meta.db_table} ({columns}) {select}")

    def default(self, field):
        return field.get_db_prep_save(field.get_default(), self.connection)

    def either(self, pending, problem, done):
        ended = f"CASE WHEN {self.failed} THEN {literal(problem)} ELSE {literal(done)} END"
        return Sql(f"CASE WHEN {self.has_ended} THEN {ended} ELSE {literal(pending)} END")

    def text(self, *parts):
        parts = [f"({literal(part)})" for part in parts]
        return Sql(" || ".join(parts) if self.sqlite else f"CONCAT({', '.join(parts)})")

    def time(self, seconds):
        start = f"'{self.start:%Y-%m-%d %H:%M:%S}'"
        if self.sqlite:
            return Sql(f"datetime({start}, ({seconds}) || ' seconds')")
        return Sql(f"TIMESTAMP {start} + INTERVAL ({seconds}) SECOND")


def literal(value):
    if isinstance(value, Sql):
        return value
    return "NULL" if value is None else f"'{value}'" if isinstance(value, str) else str(int(value))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    for count in ("--done", "--problems", "--pending"):
        parser.add_argument(count, type=int, default=0)
    parser.add_argument("--phases", type=int, default=1)
    parser.add_argument("--site", default="")
    parser.add_argument("--bare", action="store_true")
    skip_checks()
    wait_for_trends(fill(**vars(parser.parse_args())))
