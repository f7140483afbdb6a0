"""Looks calls up in the call cache before their jobs may start, and enters the calls that have ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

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
from workflows.formats.values import Json
from workflows.models import Attempt, Job, JobState, Outcome
from workflows.state.states import Change
from workflows.wdl import values
from workflows.wdl.cache import checksums, named_files
from workflows.wdl.calls import jobs
from workflows.wdl.files import store
from workflows.wdl.files.site_files import RunFiles, stamp_of
from workflows.wdl.graph.scopes import State
from workflows.wdl.models import Call, Result, Run, pack
from workflows.wdl.values import FILE, Plan, is_under

# One step takes calls until they have about this many input files and named paths.
MOST_FILES = 20_000
# In a container these directories belong to the image, not to the host.
IMAGE_DIRECTORIES = ("/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr")


def _next_calls(run: Run, state: str) -> list[Call]:
    calls, count = [], 0
    for call in run.calls.filter(state=state).defer("inputs").order_by("id")[:CHUNK]:
        calls.append(call)
        if (count := count + _files_of(call.plan)) > MOST_FILES:
            break
    return calls


def _files_of(plan: Plan) -> int:
    return len(plan.get("staged", ())) + len(plan.get("named", ()))


class CallSites:
    """Finds the named files and the images that calls would use at their sites. If it cannot, a call is not cached."""

    def __init__(self, run: Run, plans: Mapping[int, Plan], site_ids: Mapping[int, int]) -> None:
        # A call that version 0.1.0 evaluated does not say which paths it names.
        self.plans = {id: plan for id, plan in plans.items() if "named" in plan}
        self.images = {id: "" if run.on_host else plan["runtime"]["image"] for id, plan in self.plans.items()}
        self.run, self.site_ids = run, site_ids

    def named(self) -> dict[int, named_files.Fingerprint]:
        found = {id: named_files.Fingerprint("", "") for id, plan in self.plans.items() if not plan["named"]}
        for login, ids in self._by_login(self.plans.keys() - found.keys()):
            found |= named_files.survey(login, {id: self._paths(id, login.site) for id in ids})
        return found

    def digests(self) -> dict[int, str]:
        """Return each call's image digest, which is empty for a call that runs on the host."""
        found = {id: "" for id, image in self.images.items() if not image}
        for login, ids in self._by_login(self.images.keys() - found.keys()):
            known = pulls.digests(login, {self.images[id] for id in ids})
            found |= {id: known[self.images[id]] for id in ids if self.images[id] in known}
        return found

    def _paths(self, id: int, site: Site) -> list[str]:
        def is_hidden(path: str) -> bool:
            mounted = site.container_flags or any(is_under(path, each) for each in site.references)
            return not mounted and any(is_under(path, each) for each in IMAGE_DIRECTORIES)

        return [path for path in self.plans[id]["named"] if not (self.images[id] and is_hidden(path))]

    def _by_login(self, ids: Iterable[int]) -> Iterator[tuple[Login, list[int]]]:
        groups = defaultdict(list)
        for id in ids:
            groups[self.site_ids[id]].append(id)
        for site_id, place in places(self.run.login.user_id, self.run.workflow.login).items() if groups else ():
            if site_id in groups and place.login.site.reachable_from_here:
                yield place.login, groups[site_id]


def _identify(ctx: PassContext, files: RunFiles, call_sites: CallSites) -> dict[int, tuple[str, str]]:
    """Return each call's cache key and file stamps, leaving out calls whose checksums are still being computed.

    The image's digest is stored beside the key, not in it, since the image may have yet to be pulled.
    """
    seen, found = call_sites.named(), dict.fromkeys(call_sites.site_ids, ("", ""))
    asked = (("look", path) for id in seen for path in call_sites.plans[id]["staged"].values())
    looks = {path: answer for (_, path), answer in files.all(asked).items()}
    sums = checksums.of(ctx, looks)
    for id in seen:
        plan, image = call_sites.plans[id], call_sites.images[id]
        contents = [(local, sums.get(path)) for local, path in plan["staged"].items()]
        if any(sha is None for _, sha in contents):
            del found[id]
        elif all(sha for _, sha in contents):
            key = digest(ctx.login.user_id, plan["identity"], image and parse(image), seen[id].version, contents)
            found[id] = (key, digest(stamp_of([looks[path] for path in plan["staged"].values()]), seen[id].stamp))
    return found


def mark_misses(ctx: PassContext, run: Run, files: RunFiles, evaluated: Sequence[jobs.Evaluated]) -> None:
    """Mark the new calls that are not in the cache, so that their jobs need not wait and are written only once."""
    plans = {number: each.plan for number, each in enumerate(evaluated) if not each.job_id and each.is_cacheable(run)}
    if not plans or sum(map(_files_of, plans.values())) > MOST_FILES:
        return
    # The lookup will meet the same fault, and the run can expand meanwhile.
    with suppress(SiteFault):
        found = _identify(ctx, files, CallSites(run, plans, dict.fromkeys(plans, run.site_id)))
        entries = Result.objects.values_list("key", flat=True)
        keys = (key for key, _ in found.values() if key)
        there = {key for chunk in chunks(keys) for key in entries.filter(key__in=chunk)}
        for number, (key, stamps) in found.items():
            if key not in there:
                evaluated[number].miss = {"key": key, "stamps": stamps}


class Lookup:
    def __init__(self, ctx: PassContext, run: Run) -> None:
        self.files = RunFiles(run.login, run.site)
        self.calls = _next_calls(run, State.LOOKING)
        sites = dict(Job.objects.filter(id__in=[call.job_id for call in self.calls]).values_list("id", "site_id"))
        call_sites = CallSites(run, {call.job_id: call.plan for call in self.calls}, sites)
        found = _identify(ctx, self.files, call_sites)
        self.hashing = {call.id for call in self.calls if call.job_id not in found}
        for call in self.calls:
            call.key, call.stamps = found.get(call.job_id, ("", ""))
        # A call that was rolled back must run again.
        wanted = [call for call in self.calls if call.key and call.execution == 1]
        entries = Result.objects.filter(key__in={call.key for call in wanted}).values_list("key", "image_digest")
        latest = {(key, image): id for key, image, id in entries.annotate(Max("id"))}
        images = call_sites.digests() if latest else {}
        entry_ids = {call.id: latest.get((call.key, images.get(call.job_id))) for call in wanted}
        self.hits, self.damaged = self._check(entry_ids)

    def _check(self, entries: Mapping[int, int | None]) -> tuple[dict[int, Result], list[int]]:
        found = Result.objects.in_bulk({id for id in entries.values() if id})
        stamps = self.files.stamps({id: values.paths(list(each.outputs.values())) for id, each in found.items()})
        intact = {id: each for id, each in found.items() if stamps[id] == each.stamps}
        hits = {call_id: intact[id] for call_id, id in entries.items() if id in intact}
        return hits, list(found.keys() - intact.keys())

    def commit(self, change: Change) -> None:
        Result.objects.filter(id__in=self.damaged).update(key="")
        # Another run's rollback may have withdrawn an entry meanwhile.
        still = Result.objects.filter(id__in=[each.id for each in self.hits.values()]).exclude(key="")
        usable = set(still.values_list("id", flat=True))
        pending = {job.id: job for job in change.jobs((call.job_id for call in self.calls), state=JobState.PENDING)}
        rows: dict[int, dict[str, object]] = {}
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
    """Records what the next ended calls have put in the store, with the cache keys that are still valid."""

    def __init__(self, run: Run) -> None:
        self.run, self.calls = run, _next_calls(run, State.ENDED)
        store.write(run, {}, (path for call in self.calls for path in call.outputs["directories"]))
        ran = Attempt.objects.filter(job_id__in=[call.job_id for call in self.calls], state="done").order_by("id")
        facts = ("job_id", "job__name", "reopened", "command", "login__site_id", "ran_in", "image_digest")
        self.attempts: Mapping[int, Mapping[str, Json]] = {row["job_id"]: row for row in ran.values(*facts)}
        keyed = [call for call in self.calls if call.key and self._ran_as_planned(call)]
        files = RunFiles(run.login, run.site)
        self.stamps = files.stamps({call.id: _outputs(call) for call in self._unchanged(files, keyed)})

    def _ran_as_planned(self, call: Call) -> bool:
        attempt = self.attempts[call.job_id]
        # Whoever blessed or resumed it may have mended its outputs by hand.
        return not attempt["reopened"] and digest(attempt["command"]) == call.plan["command"]

    def _unchanged(self, files: RunFiles, calls: Sequence[Call]) -> list[Call]:
        """Return the calls whose files are as they were at the lookup, and whose image is still the one that ran."""
        sites = {call.job_id: self.attempts[call.job_id]["login__site_id"] for call in calls}
        call_sites = CallSites(self.run, {call.job_id: call.plan for call in calls}, sites)
        inputs = files.stamps({call.id: [(FILE, path) for path in call.plan["staged"].values()] for call in calls})
        try:
            seen, images = call_sites.named(), call_sites.digests()
        except SiteFault:
            # The run can go on without that site, so these calls are just not cached.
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
        recorded = {"state": str(State.RECORDED)}
        update_rows(Call, {call.id: recorded | {"result_id": results.get(call.id)} for call in self.calls})

    def _row(self, change: Change, call: Call) -> dict[str, object]:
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
    """Take these calls' results out of the cache, because someone has doubts about them."""
    for ids in chunks(job_ids):
        keys = set(Call.objects.filter(job_id__in=ids).values_list("key", flat=True)) - {""}
        Result.objects.filter(key__in=keys).update(key="")
