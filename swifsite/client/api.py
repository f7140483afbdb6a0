"""The Python client's methods. docs/python.md is their manual."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader

from swifsite.client.errors import ClientError, NotFound, Unreachable
from swifsite.client.http.connection import Connection, OnProgress
from swifsite.client.untyped import Any, Record

# The name of your own workflow, or a record from `Client.workflow` or `Client.workflows`.
Workflow = str | Record
Path = str | os.PathLike[str]

# How long a wait survives without a reply, so that a restart of the server does not end it.
OUTAGE_SECONDS = 120
LOG_BYTES = 10**6
# The lists that are sent as columns allow longer pages.
LONG_PAGES: dict[str, object] = {"page_size": 3000}
SHORTEST_PAUSE, FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.1, 2.0


class Client(Connection):
    """Arguments and results have the keys of the REST API. A refusal raises ClientError."""

    def workflows(self, **filters: object) -> Iterator[Record]:
        return self.pages("workflows/", **filters)

    def workflow(self, name: str, user: str | None = None) -> Record:
        """Return a workflow's limits and counts."""
        for workflow in self.get("workflows/", name=name, user=user)["results"] if name else ():
            return workflow
        raise NotFound(f"{f'{user} has' if user else 'there is'} no workflow named {name}")

    def create(self, name: str, **settings: object) -> Record:
        return self.post("workflows/", name=name, **settings)

    def add_job(self, workflow: str, command: str, **keys: object) -> int:
        """Add a job with the keys of an import file, and return its id."""
        return self.add_jobs(workflow, [{"command": command, **keys}])[0]["id"]

    def add_jobs(
        self, workflow: str, jobs: Iterable[Record], *, create: bool = False, **options: object
    ) -> list[Record]:
        """Add up to 10,000 jobs, all or none. The options are `user`, `unique`, `replace` and `dry_run`."""
        body = {"workflow": workflow, "create_workflow": create, "cwd": working_directory(), "jobs": list(jobs)}
        return self.post("jobs/", **body, **options)["jobs"]

    def add_jsub(self, workflow: str, path: Path, **options: object) -> list[Record]:
        """Add the jobs of an Auger file. The options are `user`, `unique` and `dry_run`."""
        return self._upload("jobs/jsub/", path, **{"workflow": workflow, "cwd": working_directory(), **options})["jobs"]

    def import_file(self, path: Path, *, on_progress: OnProgress | None = None, **options: object) -> Record:
        """Import a workflow. The options are `user`, `name`, `site`, `login`, `storage`, `replace` and `dry_run`."""
        query, on_step = {"cwd": working_directory(), **options}, on_progress or (lambda *step: None)
        return _with_file(path, lambda file: self.follow("workflows/import/", query, file, on_step))

    def export(self, workflow: Workflow, write: Callable[[bytes], object]) -> None:
        """Pass the workflow's import file to `write`, piece by piece."""
        self.stream_line(self._route(workflow, "export/"), write)

    def run(self, workflow: Workflow, **limits: int | None) -> Record:
        return self.post(self._route(workflow, "run/"), **limits)

    def set_limits(self, workflow: Workflow, **limits: int | None) -> Record:
        return self.post(self._route(workflow, "limits/"), **limits)

    def share(self, workflow: Workflow, group: str | None) -> Record:
        return self.post(self._route(workflow, "share/"), group=group)

    def pause(self, workflow: Workflow, **options: bool) -> int:
        """Return how many attempts were cancelled. The options are `cancel_attempts` and `dry_run`."""
        return self.post(self._route(workflow, "pause/"), **options)["cancelled"]

    def cancel(self, workflow: Workflow, *, dry_run: bool = False) -> int:
        return self.post(self._route(workflow, "cancel/"), dry_run=dry_run)["cancelled"]

    def delete(self, workflow: Workflow) -> None:
        self.request("DELETE", self._route(workflow, ""), {})

    def wait(
        self, workflow: Workflow, timeout: float | None = None, on_progress: Callable[[Record], object] | None = None
    ) -> str:
        """Return "finished", "stuck" if nothing more can happen without a person, or "moving" on timeout."""
        pace, answered = Pace(), time.monotonic()
        deadline = answered + (float("inf") if timeout is None else timeout)
        route, outlook = self._route(workflow, "outlook/"), "moving"
        while True:
            try:
                reply = self.get(route)
                outlook, answered = reply["outlook"], time.monotonic()
                pace.see(reply["workflow"])
                if on_progress:
                    on_progress(reply["workflow"])
            except Unreachable:
                if time.monotonic() - answered > OUTAGE_SECONDS:
                    raise
            now = time.monotonic()
            if outlook != "moving" or now >= deadline:
                return outlook
            time.sleep(min(pace.pause(), deadline - now))

    def jobs(self, workflow: Workflow, **filters: object) -> Iterator[Record]:
        return self.pages("jobs/", workflow=self._id(workflow), **LONG_PAGES | filters)

    def job(self, job_id: int) -> Record:
        return self.get(f"jobs/{job_id}/")

    def act(self, action: str, workflow: Workflow, **request: object) -> Record:
        """Retry, modify, abandon, bless, resume or cancel the jobs that `request` selects."""
        where = {} if action in ("abandon", "cancel") else {"cwd": working_directory()}
        return self.post(self._route(workflow, f"{action}-jobs/"), **where | request)

    def rollback(self, workflow: Workflow, **request: object) -> Record:
        """Run the selected jobs again, with all that lies downstream. Returns what that reaches."""
        return self.post(self._route(workflow, "rollback/"), **request)

    def stale(self, workflow: Workflow) -> Iterator[Record]:
        """Yield the done jobs whose results are out of date, each with its `id`, `name` and `reasons`."""
        route, after = self._route(workflow, "stale/"), 0
        while after is not None:
            found = self.get_patiently(route, after=after)
            yield from found["jobs"]
            after = found["after"]

    def add_site_job(self, workflow: Workflow, site_job: Record, **selector: object) -> Record:
        """Let the selected jobs run at another site too. `site_job` has the keys of an import file, and a `site`."""
        return self.post(self._route(workflow, "add-site-job/"), site_job=site_job, cwd=working_directory(), **selector)

    def remove_site_job(self, workflow: Workflow, site: str, **selector: object) -> Record:
        return self.post(self._route(workflow, "remove-site-job/"), site=site, **selector)

    def problems(self, workflow: Workflow) -> list[Record]:
        return self.get(self._route(workflow, "problems/"))

    def diagnose(self, workflow: Workflow) -> list[Record]:
        return self.get(self._route(workflow, "diagnosis/"))

    def waiting(self, workflow: Workflow) -> Iterator[Record]:
        return self.pages(self._route(workflow, "waiting/"))

    def suggestions(self, workflow: Workflow) -> list[Record]:
        return self.get(self._route(workflow, "suggestions/"))

    def usage(self, workflow: Workflow) -> list[Record]:
        return self.get(self._route(workflow, "usage/"))

    def storage(self, workflow: Workflow) -> list[Record]:
        return self.get(self._route(workflow, "storage/"))

    def kept_files(self, workflow: Workflow) -> Iterator[Record]:
        """Yield the files that were moved aside because outputs took their paths."""
        return self.pages(self._route(workflow, "kept-files/"))

    def free_kept(self, workflow: Workflow, *, dry_run: bool = False) -> Record:
        """Remove the kept files. Return their `files` and `bytes`, and how many are `left`, with `reasons`."""
        route = self._route(workflow, "free-kept/")
        freed = self.post(route, dry_run=dry_run)
        while after := freed.pop("after"):
            more = self.post(route, after=after)
            freed = {key: freed[key] + more[key] for key in freed} | {"after": more["after"]}
        return freed

    def transfers(self, workflow: Workflow) -> Iterator[Record]:
        return self.pages(self._route(workflow, "transfers/"), **LONG_PAGES)

    def events(self, workflow: Workflow, job: int | None = None) -> Iterator[Record]:
        return self.pages("events/", workflow=self._id(workflow), job=job, **LONG_PAGES)

    def log(self, attempt_id: int, stream: str = "stdout", offset: int | None = None, size: int = LOG_BYTES) -> Record:
        """Read up to `size` bytes of a log, from `offset` or else from its end."""
        return self.get(f"attempts/{attempt_id}/log/", stream=stream, offset=offset, bytes=size)

    def rules(self, workflow: Workflow) -> list[Record]:
        return self.get(self._route(workflow, "rules/"))

    def add_rule(self, workflow: Workflow, **rule: object) -> Record:
        return self.post(self._route(workflow, "rules/"), **rule)

    def remove_rule(self, workflow: Workflow, rule_id: int) -> None:
        self.request("DELETE", self._route(workflow, f"rules/{rule_id}/"), {})

    def subscriptions(self, workflow: Workflow) -> list[Record]:
        return self.get(self._route(workflow, "subscriptions/"))

    def notify(
        self, workflow: Workflow, occasions: Iterable[str], emails: Iterable[str] = (), *, off: bool = False
    ) -> list[Record]:
        """Change the subscriptions, and return them all."""
        return self.post(self._route(workflow, "subscriptions/"), occasions=[*occasions], emails=[*emails], off=off)

    def load_task(self, path: Path, **options: object) -> list[Record]:
        """Load an SRS task file. The options are `user` and `site`."""
        return self._upload("tasks/", path, filename=os.path.basename(path), **options)

    def validate_task(self, path: Path) -> list[Record]:
        return self._upload("tasks/validate/", path)

    def tasks(self, **filters: object) -> Iterator[Record]:
        return self.pages("tasks/", **filters)

    def task(self, name: str, user: str | None = None) -> Record:
        """Find a task by NAME, NAME(VERSION) or NAME/SUBTASK."""
        return self.get("tasks/find/", name=name, user=user)

    def create_streams(self, task: Record, **options: object) -> list[int]:
        """Return the new streams' ids. The options are `id`, `count`, `arguments` and `mode`."""
        return self.post(f"tasks/{task['id']}/streams/", **options)["ids"]

    def stream(self, name: str, user: str | None = None, mode: str | None = None) -> Record:
        """Find a stream by TASK[PATH]. A stream of another `mode` is refused."""
        return self.get("streams/find/", name=name, user=user, mode=mode)

    def instances(self, task: Record, **filters: object) -> Iterator[Record]:
        return self.pages("instances/", task=task["id"], **filters)

    def throttle(self, task: Record, most: int | None, process: str | None = None, mode: str = "PROD") -> Record:
        return self.post(
            f"tasks/{task['id']}/throttle/", most=most, mode=mode, **({"process": process} if process else {})
        )

    def roll_back_streams(self, names: Iterable[str], **options: object) -> Record:
        """The options are `user`, `mode`, `process`, `minimum`, `arguments` and `dry_run`."""
        return self.post("streams/rollback/", streams=[*names], **options)

    # The WDL methods import lazily, so that the other commands start no slower.

    def add_wdl(
        self,
        workflow: str,
        wdl: Path,
        inputs: Path | Record | None = None,
        *,
        upload: bool = False,
        outdir: Path = "",
        user: str | None = None,
        on_progress: OnProgress | None = None,
        **options: object,
    ) -> Record:
        """Add a run, and return it with its `warnings`. Options: site, cache, on_host, account, partition and so on."""
        from swifsite.client.wdl import sources, uploads

        body, more = {"wdl": sources.read_sources(wdl), "inputs": sources.read_inputs(wdl, inputs)}, {}
        if upload:
            paths = self.post("wdl/input-paths/", **body)["paths"]
            body["inputs"]["uploaded"], more["upload"] = uploads.upload(
                self, paths, body["inputs"]["bases"], on_progress, user
            )
        if user:
            options["user"] = user
        if place := os.fspath(outdir or ""):
            options["outdir"] = place if place.partition("/")[0] == "~" else sources.absolute(place)
        return self.post("wdl/", workflow=workflow, **body, **options) | more

    def pull_image(self, image: str, site: str = "") -> Record:
        """Pull an image afresh, and wait for it. Return its `state` and `digest`."""
        request, pause = {"image": image, "site": site, "token": os.urandom(16).hex()}, 0.1
        while (pull := self.post("images/pull/", **request))["state"] == "pulling":
            time.sleep(pause := min(pause * 1.5, 10))
        return pull

    def validate_wdl(self, wdl: Path, inputs: Path | Record | None = None) -> list[str]:
        """Check a WDL file, and return the warnings."""
        from swifsite.client.wdl import sources

        body = {"wdl": sources.read_sources(wdl)}
        if inputs is not None:
            body["inputs"] = sources.read_inputs(wdl, inputs)
        return self.post("wdl/validate/", **body)["warnings"]

    def wdl_inputs(self, wdl: Path, *, optional: bool = False) -> Record:
        from swifsite.client.wdl import sources

        return self.post("wdl/template/", wdl=sources.read_sources(wdl), optional=optional)

    def wdl_outputs(self, workflow: Workflow) -> Record:
        return self.get(self._route(workflow, "wdl-outputs/"))

    def download(self, workflow: Workflow, directory: Path, on_progress: OnProgress | None = None) -> Record:
        """Fetch the final outputs. The result has the `outputs` with their paths here."""
        from swifsite.client.wdl.downloads import Download

        return Download(self, self._route(workflow, ""), os.fspath(directory), on_progress).run()

    def sites(self) -> Iterator[Record]:
        return self.pages("sites/")

    def logins(self, **filters: object) -> Iterator[Record]:
        return self.pages("logins/", **filters)

    def add_login(self, site: str, unix_name: str = "", **settings: object) -> Record:
        """Without a `key`, the server makes a pair, and the result has its `public_key`."""
        return self.post("logins/", site=site, **({"unix_name": unix_name} if unix_name else {}), **settings)

    def modify_login(self, login_id: int, **changes: object) -> Record:
        return self.patch(f"logins/{login_id}/", **changes)

    def remove_login(self, login_id: int) -> None:
        self.request("DELETE", f"logins/{login_id}/", {})

    def test_login(self, login_id: int) -> Record:
        """Return whether the login `works`, and the `detail`."""
        return self.post(f"logins/{login_id}/test/")

    def connect_login(self, login_id: int, answer: Callable[[Record], list[str]]) -> Record:
        """Sign in. `answer` is given each step, with its `asker`, `text` and `prompts`, and answers each prompt."""
        self.require_privacy("a password or a code")
        step = self.post(f"logins/{login_id}/connect/")
        while step["state"] == "asking":
            step = self.post(f"logins/{login_id}/connect/", step=step["id"], answers=answer(step))
        if step["state"] != "connected":
            raise ClientError(step["detail"])
        return step

    def disconnect_login(self, login_id: int) -> None:
        self.post(f"logins/{login_id}/disconnect/")

    def storages(self, **filters: object) -> Iterator[Record]:
        return self.pages("storages/", **filters)

    def add_storage(self, site: str, name: str, root: str, **settings: object) -> Record:
        return self.post("storages/", site=site, name=name, root=root, **settings)

    def modify_storage(self, storage_id: int, **changes: object) -> Record:
        return self.patch(f"storages/{storage_id}/", **changes)

    def remove_storage(self, storage_id: int) -> None:
        self.request("DELETE", f"storages/{storage_id}/", {})

    def globus(self) -> Record:
        return self.get("globus/link/")

    def begin_globus_login(self) -> str:
        """Return the address at which to sign in. Globus then shows the code for `finish_globus_login`."""
        return self.post("globus/begin/")["url"]

    def finish_globus_login(self, code: str) -> Record:
        return self.post("globus/finish/", code=code)

    def globus_logout(self) -> None:
        self.request("DELETE", "globus/link/", {})

    def all_transfers(self, **filters: object) -> Iterator[Record]:
        return self.pages("transfers/", **filters)

    def staged_files(self, **filters: object) -> Iterator[Record]:
        return self.pages("staged-files/", **filters)

    def _id(self, workflow: Workflow) -> int:
        return (self.workflow(workflow) if isinstance(workflow, str) else workflow)["id"]

    def _route(self, workflow: Workflow, rest: str) -> str:
        return f"workflows/{self._id(workflow)}/{rest}"

    def _upload(self, route: str, path: Path, **query: object) -> Any:
        return _with_file(path, lambda file: self.request("POST", route, query, file))


def _with_file(path: Path, send: Callable[[BufferedReader], Any]) -> Any:
    try:
        with open(path, "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return send(file)
            import shutil
            import tempfile

            # A pipe has no size to announce, and cannot be read again.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                return send(copy)  # type: ignore[arg-type]
    except OSError as error:
        raise ClientError(f"{path}: {error.strerror}") from None


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


class Pace:
    """The polling interval of a wait: long while the end is far, and short when it seems near."""

    def __init__(self) -> None:
        self.started = self.changed = time.monotonic()
        # The numbers of unfinished jobs, and of jobs that finished during the wait.
        self.left = self.finished = 0

    def see(self, workflow: Record) -> None:
        left = workflow["jobs"] - workflow["progress"]["done"] - workflow["progress"]["abandoned"]
        if left < self.left:
            self.finished, self.changed = self.finished + self.left - left, time.monotonic()
        self.left = left

    def pause(self) -> float:
        now = time.monotonic()
        pause = max((now - self.started) / 10, FIRST_PAUSE)
        if self.finished:
            to_go = (now - self.started) * self.left / self.finished
            # The last few jobs may take far longer than the others did.
            pause = min(pause, max(to_go / 3, (now - self.changed) / 10))
        return min(max(pause, SHORTEST_PAUSE), LONGEST_PAUSE)
