"""The call cache: finding a call in it before its job may start, and entering one that has ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.db.models import Max

from sites.containers import pulls
from sites.containers.names import parse
from sites.db.bulk import insert_rows, update_rows
from sites.db.chunks import CHUNK, chunks
from sites.db.fields import digest
from sites.errors import SiteFault
from sites.logins.selection import places
from sites.loops.leases import PassContext
from sites.models import Login, Site
from workflows.models import Attempt, Job, JobState, Outcome
from workflows.state.states import Change
from workflows.wdl import values
from workflows.wdl.cache import checksums, named_files
from workflows.wdl.calls import jobs
from workflows.wdl.files import store
from workflows.wdl.files.site_files import Reach, stamp_of
from workflows.wdl.graph.scopes import State
from workflows.wdl.models import Call, Result, Run, pack
from workflows.wdl.values import FILE, is_under

# The calls of one step have about so many input files and named paths at most.
MOST_FILES = 20_000
# In a container these are the image's, and not the host's.
OF_THE_IMAGE = ("/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr")

Plan = Mapping[str, Any]


def _next(run: Run, state: str) -> list[Call]:
    calls, count = [], 0
    for call in run.calls.filter(state=state).defer("inputs").order_by("id")[:CHUNK]:
        calls.append(call)
        if (count := count + _files_of(call.plan)) > MOST_FILES:
            break
    return calls


def _files_of(plan: Plan) -> int:
    return len(plan.get("staged", ())) + len(plan.get("named", ()))


def _inputs(plan: Plan) -> list[tuple[str, str]]:
    return [(FILE, path) for path in plan["staged"].values()]


class Surroundings:
    """What calls find at their sites, beside their staged inputs. A call of which that is not known is not cached."""

    def __init__(self, run: Run, plans: Mapping[int, Plan], site_ids: Mapping[int, int]) -> None:
        # A call that version 0.1.0 evaluated does not say which paths it names.
        self.plans = {id: plan for id, plan in plans.items() if "named" in plan}
        self.images = {id: "" if run.on_host else plan["runtime"]["image"] for id, plan in self.plans.items()}
        self.run, self.site_ids = run, site_ids

    def named(self) -> dict[int, named_files.Seen]:
        found = {id: named_files.Seen("", "") for id, plan in self.plans.items() if not plan["named"]}
        for login, ids in self._by_login(self.plans.keys() - found.keys()):
            found |= named_files.survey(login, {id: self._paths(id, login.site) for id in ids})
        return found

    def digests(self) -> dict[int, str]:
        """It is empty for a call that runs on the host."""
        found = {id: "" for id, image in self.images.items() if not image}
        for login, ids in self._by_login(self.images.keys() - found.keys()):
            known = pulls.digests(login, {self.images[id] for id in ids})
            found |= {id: known[self.images[id]] for id in ids if self.images[id] in known}
        return found

    def _paths(self, id: int, site: Site) -> list[str]:
        def is_hidden(path: str) -> bool:
            mounted = site.container_flags or any(is_under(path, each) for each in site.references)
            return not mounted and any(is_under(path, each) for each in OF_THE_IMAGE)

        return [path for path in self.plans[id]["named"] if not (self.images[id] and is_hidden(path))]

    def _by_login(self, ids: Iterable[int]) -> Iterator[tuple[Login, list[int]]]:
        groups = defaultdict(list)
        for id in ids:
            groups[self.site_ids[id]].append(id)
        for site_id, place in places(self.run.login.user_id, self.run.workflow.login).items() if groups else ():
            if site_id in groups and place.login.site.reachable_from_here:
                yield place.login, groups[site_id]


def _identify(ctx: PassContext, reach: Reach, around: Surroundings) -> dict[int, tuple[str, str]]:
    """The key and the files' stamps of each call, but for those whose checksums are still being computed.

    The image's digest is not in the key but beside it, since the image may have yet to be pulled.
    """
    seen, found = around.named(), dict.fromkeys(around.site_ids, ("", ""))
    asked = (("look", path) for id in seen for path in around.plans[id]["staged"].values())
    looks = {path: answer for (_, path), answer in reach.all(asked).items()}
    sums = checksums.of(ctx, looks)
    for id in seen:
        plan, image = around.plans[id], around.images[id]
        contents = [(local, sums.get(path)) for local, path in plan["staged"].items()]
        if any(sha is None for _, sha in contents):
            del found[id]
        elif all(sha for _, sha in contents):
            key = digest(ctx.login.user_id, plan["identity"], image and parse(image), seen[id].version, contents)
            found[id] = (key, digest(stamp_of([looks[path] for path in plan["staged"].values()]), seen[id].stamp))
    return found


def mark_misses(ctx: PassContext, run: Run, reach: Reach, evaluated: Sequence[jobs.Evaluated]) -> None:
    """New calls that the cache does not have need not be held, and so are written only once."""
    plans = {number: each.plan for number, each in enumerate(evaluated) if not each.job_id and each.is_cacheable(run)}
    if not plans or sum(map(_files_of, plans.values())) > MOST_FILES:
        return
    # The lookup will meet the same fault, and the run can grow meanwhile.
    with suppress(SiteFault):
        found = _identify(ctx, reach, Surroundings(run, plans, dict.fromkeys(plans, run.site_id)))
        entries = Result.objects.values_list("key", flat=True)
        there = {it for keys in chunks(key for key, _ in found.values() if key) for it in entries.filter(key__in=keys)}
        for number, (key, stamps) in found.items():
            if key not in there:
                evaluated[number].miss = {"key": key, "stamps": stamps}


class Lookup:
    """For the next calls that are held for it."""

    def __init__(self, ctx: PassContext, run: Run) -> None:
        self.reach = Reach(run.login, run.site)
        self.calls = _next(run, State.LOOKING)
        sites = dict(Job.objects.filter(id__in=[call.job_id for call in self.calls]).values_list("id", "site_id"))
        around = Surroundings(run, {call.job_id: call.plan for call in self.calls}, sites)
        found = _identify(ctx, self.reach, around)
        self.hashing = {call.id for call in self.calls if call.job_id not in found}
        for call in self.calls:
            call.key, call.stamps = found.get(call.job_id, ("", ""))
        # A call that was rolled back is to run again.
        wanted = [call for call in self.calls if call.key and call.execution == 1]
        entries = Result.objects.filter(key__in={call.key for call in wanted}).values_list("key", "image_digest")
        latest = {(key, image): id for key, image, id in entries.annotate(Max("id"))}
        images = around.digests() if latest else {}
        self.hits, self.spoilt = self._check({it.id: latest.get((it.key, images.get(it.job_id))) for it in wanted})

    def _check(self, entries: Mapping[int, int | None]) -> tuple[dict[int, Result], list[int]]:
        """The entries whose files are as they were left, by call, and the ids of the others."""
        found = Result.objects.in_bulk({id for id in entries.values() if id})
        stamps = self.reach.stamps({id: values.paths(list(each.outputs.values())) for id, each in found.items()})
        whole = {id: each for id, each in found.items() if stamps[id] == each.stamps}
        return {call_id: whole[id] for call_id, id in entries.items() if id in whole}, list(found.keys() - whole.keys())

    def commit(self, change: Change) -> None:
        Result.objects.filter(id__in=self.spoilt).update(key="")
        # Another run's rollback may have withdrawn an entry meanwhile.
        still = Result.objects.filter(id__in=[each.id for each in self.hits.values()]).exclude(key="")
        usable = set(still.values_list("id", flat=True))
        pending = {job.id: job for job in change.jobs((call.job_id for call in self.calls), state=JobState.PENDING)}
        rows: dict[int, dict[str, Any]] = {}
        for call in self.calls:
            hit = self.hits.get(call.id) if call.job_id in pending else None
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
        facts = ("job_id", "job__name", "reopened", "command", "login__site_id", "ran_in", "image_digest")
        self.attempts: Mapping[int, Any] = {row["job_id"]: row for row in ran.values(*facts)}
        keyed, reach = [call for call in self.calls if call.key and self._as_planned(call)], Reach(run.login, run.site)
        self.stamps = reach.stamps({call.id: _outputs(call) for call in self._unchanged(reach, keyed)})

    def _as_planned(self, call: Call) -> bool:
        attempt = self.attempts[call.job_id]
        # Whoever blessed or resumed it may have mended its outputs by hand.
        return not attempt["reopened"] and digest(attempt["command"]) == call.plan["command"]

    def _unchanged(self, reach: Reach, calls: Sequence[Call]) -> list[Call]:
        """Those whose files are as they were at the lookup, and whose image is the one that ran, where they ran."""
        sites = {call.job_id: self.attempts[call.job_id]["login__site_id"] for call in calls}
        around = Surroundings(self.run, {call.job_id: call.plan for call in calls}, sites)
        inputs = reach.stamps({call.id: _inputs(call.plan) for call in calls})
        try:
            seen, images = around.named(), around.digests()
        except SiteFault:
            # The run needs nothing more of that site to go on.
            return []
        return [
            call
            for call in calls
            if call.job_id in seen
            and digest(inputs[call.id], seen[call.job_id].stamp) == call.stamps
            and images.get(call.job_id) == self.attempts[call.job_id]["image_digest"]
        ]

    def commit(self, change: Change) -> None:
        worth = [call for call in self.calls if self.stamps.get(call.id) or any(_outputs(call))]
        insert_rows(Result, [self._row(change, call) for call in worth])
        calls = {digest(call.outputs["directory"]): call.id for call in worth}
        made = Result.objects.filter(place__in=list(calls)).order_by("id").values_list("place", "id")
        results = {calls[place]: result_id for place, result_id in made}
        update_rows(Call, {it.id: {"state": str(State.RECORDED), "result_id": results.get(it.id)} for it in self.calls})

    def _row(self, change: Change, call: Call) -> dict[str, Any]:
        stamps = self.stamps.get(call.id, "")
        return {
            "login_id": self.run.login_id,
            "store": self.run.store,
            "directory": call.outputs["directory"],
            "place": digest(call.outputs["directory"]),
            "key": stamps and call.key,
            **{name: self.attempts[call.job_id][name] for name in ("ran_in", "image_digest")},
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
