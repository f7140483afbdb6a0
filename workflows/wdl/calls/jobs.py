"""Makes the jobs of evaluated calls, and updates those of calls that were evaluated again."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Count, F

from sites import containers
from sites.db.bulk import delete_rows, insert_rows, update_rows
from sites.db.chunks import chunks
from sites.db.fields import digest
from transfers import queue
from transfers.models import source_key
from workflows.actions import add_jobs
from workflows.formats.spec import OF_ONE_SITE, JobSpec, SiteJobSpec
from workflows.formats.values import MAX_NAME, UNSTORABLE
from workflows.models import Attempt, Input, Job, JobState, Outcome, SiteJob
from workflows.plugins import set_waiting
from workflows.scheduling.start_order import known_data_key
from workflows.state.states import Change
from workflows.wdl.graph.outline import CALL, Node
from workflows.wdl.graph.scopes import LoadedScope, State
from workflows.wdl.models import Call, Run, pack
from workflows.wdl.values import TAPE, JsonDict, Plan

# Where the engine links a call's inputs. launch.sh makes inputs/ of that.
STAGED = ".swif/staged"


@dataclass
class Evaluated:
    scope: LoadedScope
    node: Node
    result: JsonDict
    # The job from an earlier evaluation, or 0.
    job_id: int
    # The cache key and stamps, if the call is known not to be in the cache.
    miss: dict[str, str] | None = None

    def __post_init__(self) -> None:
        try:
            if plan := self.result.get("plan"):
                if image := plan["runtime"]["image"]:
                    containers.check_image(image)
                if UNSTORABLE.search(plan["command"]):
                    raise ValueError("its command is not valid text")
        except ValueError as error:
            self.result = {"error": f"{self.node.file}:{self.node.line}: {self.node.name}: {error}"}

    @cached_property
    def plan(self) -> Plan:
        plan: Plan | None = self.result.get("plan")
        return {**plan, "command": digest(plan["command"])} if plan else {}

    @property
    def settings(self) -> dict[str, object]:
        return _settings(self.plan) | {"command": self.result["plan"]["command"] if self.plan else "false"}

    @property
    def inputs(self) -> list[dict[str, str]]:
        return [
            {"local": f"{STAGED}/{local}", "remote": f"{'mss' if path.startswith(TAPE) else 'file'}:{path}"}
            for local, path in self.plan.get("staged", {}).items()
        ]

    def image(self, run: Run) -> str:
        return self.plan["runtime"]["image"] if self.plan and not run.on_host else ""

    def is_cacheable(self, run: Run) -> bool:
        return run.cache and bool(self.plan.get("identity"))

    def columns(self, run: Run) -> dict[str, object]:
        error = self.result.get("error", "")
        state = State.LOOKING if self.is_cacheable(run) and not self.miss else State.RELEASED
        return {
            "state": str(state if error or self.node.kind == CALL else State.TAKEN),
            "error": error.encode(errors="replace").decode(),
            "per_attempt": bool(error or self.plan.get("per_attempt")),
            "inputs": pack(self.result.get("inputs", {})),
            "plan": pack(self.plan),
            "outputs": pack({}),
            **(self.miss or {"key": "", "stamps": ""}),
        }


def _settings(plan: Plan) -> dict[str, object]:
    if not plan:
        return {}
    runtime = plan["runtime"]
    flags = [f"--gres=gpu:{runtime['gpus']}"] if runtime["gpus"] else []
    names = ("cores", "ram_bytes", "disk_bytes", "time_secs", *OF_ONE_SITE)
    return {name: runtime[name] for name in names if name in runtime} | {"batch_flags": flags}


def attempts_so_far(job_ids: Iterable[int]) -> dict[int, int]:
    """Count the attempts of each job's current execution that reached the batch system."""
    ran = Attempt.objects.filter(execution=F("job__execution"), submitted_at__isnull=False).values_list("job_id")
    return {id: count for ids in chunks(job_ids) for id, count in ran.filter(job_id__in=ids).annotate(Count("id"))}


def commit(change: Change, run: Run, evaluated: Sequence[Evaluated]) -> None:
    for chunk in chunks(each for each in evaluated if not each.job_id):
        _create(change, run, chunk)
    for chunk in chunks(each for each in evaluated if each.job_id):
        _renew(change, run, {each.job_id: each for each in chunk})


def _create(change: Change, run: Run, evaluated: Sequence[Evaluated]) -> None:
    rows = [each.columns(run) | {"scope_id": each.scope.row.id, "node": each.node.id} for each in evaluated]
    specs = [
        JobSpec(
            SiteJobSpec(run.settings | each.settings, run.site.name),
            name=each.scope.job_name(each.node)[-MAX_NAME:],
            inputs=each.inputs,
            tags=[{"name": "call", "value": each.node.id}],
            image=each.image(run),
            waiting=row["state"] == State.LOOKING,
        )
        for each, row in zip(evaluated, rows, strict=True)
    ]
    ids = add_jobs.insert(change, specs)
    insert_rows(Call, [row | {"run_id": run.id, "job_id": id} for row, id in zip(rows, ids, strict=True)])
    change.record(f"{run} added {len(ids)} {'jobs' if ids[1:] else 'job'}")


def _renew(change: Change, run: Run, evaluated: Mapping[int, Evaluated]) -> None:
    """Update existing jobs. A user's modification stays, unless the WDL's value of that setting has changed."""
    ids = list(evaluated)
    calls = {call.job_id: call for call in Call.objects.filter(job_id__in=ids).only("job_id", "plan")}
    settings = {}
    for site_job_id, job_id in SiteJob.objects.filter(job_id__in=ids).values_list("id", "job_id"):
        each, before = evaluated[job_id], calls[job_id].plan
        old = _settings(before) | {"command": before.get("command")}
        new = _settings(each.plan) | {"command": each.plan.get("command")}
        settings[site_job_id] = {name: each.settings[name] for name in new if old.get(name) != new[name]}
    update_rows(SiteJob, settings)
    _replace_inputs(change, {job_id: each.inputs for job_id, each in evaluated.items()})
    columns = {job_id: each.columns(run) for job_id, each in evaluated.items()}
    update_rows(Call, {calls[job_id].id: row for job_id, row in columns.items()})
    update_rows(Job, {id: {"image": each.image(run), "data_key": _data_key(each)} for id, each in evaluated.items()})
    release(change, [job_id for job_id, row in columns.items() if row["state"] != State.LOOKING])
    mended = change.jobs((id for id, row in columns.items() if row["state"] == State.TAKEN), state=JobState.PENDING)
    change.move_jobs(mended, JobState.DONE, "it has now been evaluated", outcome=Outcome.SKIPPED)


def caveats_of_edits(job_ids: Iterable[int]) -> Iterator[str]:
    """Warn that `_renew` may replace these jobs' modified commands, which hold the values of their inputs."""
    rows = SiteJob.objects.order_by("job_id").values_list("job__name", "command", "job__call__plan")
    for ids in chunks(job_ids):
        for name, command, plan in rows.filter(job_id__in=ids):
            if plan and digest(command) != plan["command"]:
                yield f"{name} loses its modified command if it is superseded, or if new inputs change the task's own"


def _data_key(evaluated: Evaluated) -> int | None:
    return known_data_key({each["remote"] for each in evaluated.inputs})


def _replace_inputs(change: Change, inputs: Mapping[int, Sequence[Mapping[str, str]]]) -> None:
    old = Input.objects.filter(job_id__in=list(inputs))
    keys = list(old.values_list("source_key", flat=True))
    delete_rows(old)
    rows = [{**each, "job_id": id, "source_key": source_key(each["remote"])} for id in inputs for each in inputs[id]]
    insert_rows(Input, rows)
    queue.release_sources(change.workflow.owner_id, keys)


def release(change: Change, job_ids: Collection[int]) -> None:
    set_waiting(job_ids, False)
    change.needs_analysis |= bool(job_ids)
