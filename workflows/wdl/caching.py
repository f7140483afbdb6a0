"""The call cache: finding a call in it before its job may start, and entering one that has ended."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.db.models import Max

from sites import containers
from sites.database import CHUNK, chunks, digest, insert_rows, update_rows
from sites.errors import SiteFault
from sites.leases import Turn
from workflows.models import Attempt, JobState, Outcome
from workflows.states import Change
from workflows.wdl import checksums, jobs, store, values
from workflows.wdl.files import Reach, stamp_of
from workflows.wdl.models import Call, Result, Run, pack
from workflows.wdl.scopes import State
from workflows.wdl.values import FILE

# The calls of one step have about so many input files at most.
MOST_FILES = 20_000

Plan = Mapping[str, Any]


def _next(run: Run, state: str) -> list[Call]:
    calls, count = [], 0
    for call in run.calls.filter(state=state).defer("inputs").order_by("id")[:CHUNK]:
        calls.append(call)
        if (count := count + len(call.plan.get("staged", ()))) > MOST_FILES:
            break
    return calls


def _inputs(plan: Plan) -> list[tuple[str, str]]:
    return [(FILE, path) for path in plan["staged"].values()]


def _identify(turn: Turn, run: Run, reach: Reach, plans: Mapping[int, Plan]) -> dict[int, tuple[str, str]]:
    """The key and the inputs' stamps of each call, but for those whose checksums are still being computed."""
    asked = (("look", path) for plan in plans.values() for path in plan["staged"].values())
    looks = {path: answer for (_, path), answer in reach.all(asked).items()}
    sums, surroundings, found = checksums.of(turn, looks), _surroundings(run, reach, plans), {}
    for id, plan in plans.items():
        if all(path in sums for path in plan["staged"].values()):
            contents = [(local, sums[path]) for local, path in plan["staged"].items()]
            known = surroundings[id] and all(sha for _, sha in contents)
            key = digest(run.login.user_id, plan["identity"], surroundings[id], contents) if known else ""
            found[id] = (key, stamp_of([looks[path] for path in plan["staged"].values()]))
    return found


def _surroundings(run: Run, reach: Reach, plans: Mapping[int, Plan]) -> dict[int, str]:
    """Each call's image, and its reference files. Those are large and read-only, so their stamps must do."""
    images = {image for plan in plans.values() if (image := plan["runtime"]["image"])}
    prints = containers.fingerprint(reach.at_site(), images) if images and run.site.has_containers else {}
    stamps = reach.stamps({id: [(kind, path) for path, kind in it["references"].items()] for id, it in plans.items()})
    return {
        id: stamps[id] and digest(image := plan["runtime"]["image"], prints.get(image, ""), stamps[id])
        for id, plan in plans.items()
    }


def mark_misses(turn: Turn, run: Run, reach: Reach, evaluated: Sequence[jobs.Evaluated]) -> None:
    """New calls that the cache does not have need not be held, and so are written only once."""
    plans = {number: each.plan for number, each in enumerate(evaluated) if not each.job_id and each.is_cacheable(run)}
    if not plans or sum(len(plan["staged"]) for plan in plans.values()) > MOST_FILES:
        return
    # The lookup will meet the same fault, and the run can grow meanwhile.
    with suppress(SiteFault):
        found = _identify(turn, run, reach, plans)
        entries = Result.objects.values_list("key", flat=True)
        there = {it for keys in chunks(key for key, _ in found.values() if key) for it in entries.filter(key__in=keys)}
        for number, (key, stamps) in found.items():
            if key not in there:
                evaluated[number].miss = {"key": key, "stamps": stamps}


class Lookup:
    """For the next calls that are held for it."""

    def __init__(self, turn: Turn, run: Run) -> None:
        self.reach = Reach(run.login, run.site)
        self.calls = _next(run, State.LOOKING)
        found = _identify(turn, run, self.reach, {call.id: call.plan for call in self.calls})
        self.hashing = {call.id for call in self.calls if call.id not in found}
        for call in self.calls:
            call.key, call.stamps = found.get(call.id, (call.key, call.stamps))
        # A call that was rolled back is to run again.
        self.hits, self.spoilt = self._find({call.key for call in self.calls if call.key and call.execution == 1})

    def _find(self, keys: set[str]) -> tuple[dict[str, Result], list[int]]:
        """The entries whose files are as they were left, by key, and the ids of the others."""
        latest = Result.objects.filter(key__in=keys).values("key").annotate(last=Max("id"))
        found = Result.objects.in_bulk([row["last"] for row in latest])
        stamps = self.reach.stamps({id: values.paths(list(each.outputs.values())) for id, each in found.items()})
        whole = {each.key: each for id, each in found.items() if stamps[id] == each.stamps}
        return whole, [id for id, each in found.items() if each.key not in whole]

    def commit(self, change: Change) -> None:
        Result.objects.filter(id__in=self.spoilt).update(key="")
        # Another run's rollback may have withdrawn an entry meanwhile.
        still = Result.objects.filter(id__in=[each.id for each in self.hits.values()]).exclude(key="")
        usable = set(still.values_list("id", flat=True))
        pending = {job.id: job for job in change.jobs((call.job_id for call in self.calls), state=JobState.PENDING)}
        rows: dict[int, dict[str, Any]] = {}
        for call in self.calls:
            hit = self.hits.get(call.key) if call.execution == 1 and call.job_id in pending else None
            state = State.HASHING if call.id in self.hashing else State.RELEASED
            rows[call.id] = {"state": str(state), "key": call.key, "stamps": call.stamps}
            if hit and hit.id in usable:
                outputs = pack({"values": hit.outputs, "directory": hit.directory})
                rows[call.id] |= {"state": str(State.RECORDED), "result_id": hit.id, "outputs": outputs}
        update_rows(Call, rows)
        Result.objects.filter(id__in=usable).update(used_at=change.now)
        jobs.release(change, [call.job_id for call in self.calls if call.id not in self.hashing])
        cached = [pending[call.job_id] for call in self.calls if "result_id" in rows[call.id]]
        change.move_jobs(cached, JobState.DONE, "found in the call cache", outcome=Outcome.CACHED)


class Entries:
    """For the next calls whose jobs have ended: what they have put in the store, with the keys that still hold."""

    def __init__(self, run: Run) -> None:
        self.run, self.calls = run, _next(run, State.ENDED)
        store.write(run, {}, (path for call in self.calls for path in call.outputs["directories"]))
        ran = Attempt.objects.filter(job_id__in=[call.job_id for call in self.calls], state="done").order_by("id")
        facts = ("job_id", "job__name", "reopened", "command", "login__site_id")
        self.attempts: Mapping[int, Any] = {row["job_id"]: row for row in ran.values(*facts)}
        keyed, reach = [call for call in self.calls if call.key and self._as_planned(call)], Reach(run.login, run.site)
        now = reach.stamps({call.id: _inputs(call.plan) for call in keyed})
        unchanged = [call for call in keyed if now[call.id] == call.stamps]
        self.stamps = reach.stamps({call.id: _outputs(call) for call in unchanged})

    def _as_planned(self, call: Call) -> bool:
        attempt = self.attempts[call.job_id]
        # Another site may have another runtime, or other reference data.
        same_place = attempt["login__site_id"] == self.run.site_id or not (
            call.plan["runtime"]["image"] or call.plan["references"]
        )
        # Whoever blessed or resumed it may have mended its outputs by hand.
        return not attempt["reopened"] and digest(attempt["command"]) == call.plan["command"] and same_place

    def commit(self, change: Change) -> None:
        worth = [call for call in self.calls if self.stamps.get(call.id) or any(_outputs(call))]
        insert_rows(Result, [self._row(change, call) for call in worth])
        places = {digest(call.outputs["directory"]): call.id for call in worth}
        made = Result.objects.filter(place__in=list(places)).order_by("id").values_list("place", "id")
        results = {places[place]: result_id for place, result_id in made}
        update_rows(Call, {it.id: {"state": str(State.RECORDED), "result_id": results.get(it.id)} for it in self.calls})

    def _row(self, change: Change, call: Call) -> dict[str, Any]:
        stamps = self.stamps.get(call.id, "")
        return {
            "login_id": self.run.login_id,
            "store": self.run.store,
            "directory": call.outputs["directory"],
            "place": digest(call.outputs["directory"]),
            "key": stamps and call.key,
            "outputs": pack(call.outputs["values"]),
            "stamps": stamps,
            "workflow_name": change.workflow.name,
            "job_name": self.attempts[call.job_id]["job__name"],
            "job_id": call.job_id,
            "made_at": change.now,
            "used_at": change.now,
        }


def _outputs(call: Call) -> Iterable[tuple[str, str]]:
    return values.paths(list(call.outputs["values"].values()))


def withdraw(job_ids: Sequence[int]) -> None:
    """Someone has doubts about what these calls made, so nothing is to get it from the cache."""
    for ids in chunks(job_ids):
        keys = set(Call.objects.filter(job_id__in=ids).values_list("key", flat=True)) - {""}
        Result.objects.filter(key__in=keys).update(key="")
