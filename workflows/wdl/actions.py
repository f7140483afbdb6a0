"""What users do with WDL: check it, add a run and get its outputs. The API and the pages both call these."""

import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef

from sites.errors import SiteFault
from sites.logins import sudo
from sites.logins.selection import home_login, home_of
from sites.models import Login, Site
from sites.storage.claims import Foreign, make_usable
from sites.users import User
from workflows.actions import lifecycle
from workflows.actions.idempotency import ANY_TIME, Once
from workflows.errors import Invalid, NameTaken, NotFound
from workflows.formats.spec import OF_ONE_SITE
from workflows.formats.swif_json import WorkflowSpec
from workflows.formats.values import MAX_NAME, fields, line
from workflows.models import Job, Progress, Workflow
from workflows.permissions import Right, require
from workflows.state.states import changing
from workflows.wdl import evaluation, limits, pending_reasons, transitions, values
from workflows.wdl.evaluation import Program
from workflows.wdl.expansion import Expansion
from workflows.wdl.files import final_outputs, site_files
from workflows.wdl.graph import outline
from workflows.wdl.models import KIND, Call, Run
from workflows.wdl.values import JsonDict

IMAGE_KEYS = ("docker", "container")
NO_IMAGE: tuple[object, ...] = (None, "", "*", [], ["*"])


@dataclass(frozen=True)
class Sources:
    main: str
    # Texts by path. An import is looked for among these, from the directory of the file that has it.
    files: Mapping[str, str]


@dataclass(frozen=True)
class Inputs:
    text: str = ""
    name: str = "inputs"
    # The directories at home in which a relative path is looked for, in order. The WDL file's comes last.
    bases: Sequence[str] = ()
    # The paths at home of uploaded files, by their paths in the text.
    uploaded: Mapping[str, str] = field(default_factory=dict)


def validate(sources: Sources, inputs: Inputs | None = None) -> list[str]:
    """Check the WDL and its inputs, without looking for input files, and return warnings."""
    program = _program(sources, inputs or Inputs())
    asked = {"ask": "paths", "text": inputs.text, "file": inputs.name} if inputs else {"ask": "outline"}
    return _check(program, asked)["warnings"]


def template(sources: Sources, optional: bool = False) -> JsonDict:
    return _check(_program(sources, Inputs()), {"ask": "template", "optional": optional})["result"]


def input_paths(sources: Sources, inputs: Inputs) -> list[tuple[str, str]]:
    found = _check(_program(sources, inputs), {"ask": "paths", "text": inputs.text, "file": inputs.name})["result"]
    given = [value for named in found.values() for name, value in named.items() if "." not in name]
    return list(dict.fromkeys(values.paths(given)))


def add(
    user: User,
    workflow_name: str,
    sources: Sources,
    inputs: Inputs,
    site: str = "",
    cache: bool = True,
    settings: Mapping[str, str] | None = None,
    once: Once = ANY_TIME,
    *,
    on_host: bool = False,
    outdir: str = "",
    owner: User | None = None,
) -> Run:
    """Add a run for `owner`, or else for the user. `settings` may give an account, a partition and a constraint.

    Nothing is stored unless all inputs exist, and everything that can be evaluated at once has been.
    """
    require(user, Right.CREATE, owner := owner or user)
    if (run_id := once.earlier()) is None:
        lifecycle.check_name(workflow_name)
        existing = Workflow.objects.listed().filter(owner=owner, name=workflow_name).first()
        run = _prepare(owner, sources, inputs, existing.site if existing and not site else lifecycle.find_site(site))
        run.cache, run.settings = cache, fields(settings or {}, dict.fromkeys(OF_ONE_SITE, line))
        run.on_host, run.outdir = on_host, outdir and final_outputs.check_outdir(run.login, outdir)
        (expansion := Expansion(run)).begin()
        expansion.expand()
        for each in expansion.evaluated:
            if "error" in each.result:
                raise Invalid(each.result["error"])
        _check_images(expansion)
        run_id = once.do(lambda: _store(user, owner, workflow_name, expansion))
    if (added := Run.objects.filter(id=run_id).slim().first()) is None:
        raise NotFound("the run was added, and has since been deleted")
    return added


def _store(user: User, owner: User, name: str, expansion: Expansion) -> int:
    run, named = expansion.run, Workflow.objects.listed().filter(owner=owner, name=name)
    with transaction.atomic():
        if not named.exists():
            with suppress(NameTaken):
                lifecycle.create(user, owner, WorkflowSpec(name, run.site.name))
        run.workflow = named.get()
        lifecycle.use(user, run.workflow, Right.CHANGE_WHAT_RUNS)
        with changing(run.workflow.id, user.username) as change:
            if change.workflow.kind != KIND and (change.workflow.kind or change.summary.jobs):
                raise Invalid(f"{name} has jobs that are not WDL calls; give the WDL a workflow of its own")
            Workflow.objects.filter(id=run.workflow.id).update(kind=KIND)
            change.workflow.kind = KIND
            run.save()
            change.record(f"added the WDL workflow {run}")
            expansion.commit(change)
            transitions.wake(change, [run.id])
    return run.id


def _prepare(owner: User, sources: Sources, inputs: Inputs, site: Site) -> Run:
    program = _program(sources, inputs)
    sudo.apply_rule(user=owner)
    if (login := home_login(owner.id, site)) is None:
        raise Invalid(f"{owner} has no login at the home site, where a WDL run's inputs and outputs lie")
    if not login.site.reachable_from_here:
        raise Invalid(f"the inputs are at {login.site}, which only {login.site.pinned_to} may reach")
    _check_store(login, site)
    bases = [base for base in inputs.bases if base.startswith("/")]
    asked = {"ask": "inputs", "text": inputs.text, "file": inputs.name, "uploaded": dict(inputs.uploaded)}
    given = _check(program, asked | {"bases": list(dict.fromkeys(bases))}, site_files.RunFiles(login, site))
    checked = _check(program, {"ask": "outline"})
    run = Run(site=site, login=login, store=login.results, program=program.key, sources=program.sources())
    run.name, run.outline, run.inputs = checked["result"]["name"], checked["result"], given["result"]
    # A file that the WDL itself names is most likely to lie beside the WDL file.
    run.bases = list(dict.fromkeys(reversed(bases)))
    for node in outline.of(run).nodes.values():
        if max(len(node.id), len(node.name)) > MAX_NAME:
            place = f"{node.file}:{node.line}: {node.name[:40]}..."
            raise Invalid(f"{place}: the name is longer than {MAX_NAME} characters")
    run.warnings = given["warnings"]
    if shlex.quote(root := site.root.replace("{user}", "")) != root:
        run.warnings.append(f"the paths of inputs at {site} start with {site.root}, so commands must quote them")
    return run


def _check_images(expansion: Expansion) -> None:
    """Refuse images at a site with no container runtime. An image that has yet to be evaluated counts too."""
    run = expansion.run
    if run.on_host or run.site.has_containers:
        return
    known = {each.node.id for each in expansion.evaluated}
    calls = {each.node.id for each in expansion.evaluated if each.image(run)}
    for id in outline.of(run).nodes.keys() - known:
        overrides = run.inputs.get(id, {})
        given = {key: overrides[name] for key in IMAGE_KEYS if (name := f"runtime.{key}") in overrides}
        if set(run.outline["images"].get(id, ())) - given.keys() or any(given[key] not in NO_IMAGE for key in given):
            calls.add(id)
    if tasks := sorted({outline.of(run).nodes[id].text for id in calls}):
        raise Invalid(
            f"{run.site} has no container runtime for the images of these tasks:"
            f" {', '.join(tasks[:10])}{', ...' * bool(tasks[10:])}. Have the site given one (containers ="
            ' "apptainer" in its settings), choose a -site that has one, or add -on-host to run them on the bare host'
        )


def _check_store(login: Login, site: Site) -> None:
    """Refuse an unusable store before calls run. One in the site's own root is checked before each attempt."""
    if login.site_id != site.id or login.site.results:
        try:
            make_usable(login, login.results)
        except Foreign as error:
            raise Invalid(str(error)) from None
        except SiteFault:
            # The store is claimed again before anything is put there.
            return


def _program(sources: Sources, inputs: Inputs) -> Program:
    if len(sources.files) > limits.SOURCE_FILES or sum(map(len, sources.files.values())) > limits.SOURCE_BYTES:
        raise Invalid(f"the limit is {limits.SOURCE_FILES} WDL files, of {limits.SOURCE_BYTES // 10**6} MB in all")
    if len(inputs.text) > limits.INPUTS_BYTES:
        raise Invalid(f"{inputs.name} is larger than the limit of {limits.INPUTS_BYTES // 10**6} MB")
    if sources.main not in sources.files:
        raise Invalid(f"{sources.main} is not among the files that were sent")
    task = ""
    # The first input names the task to run, if the file has no workflow. Errors in the text are reported later.
    with suppress(ValueError, RecursionError, TypeError, AttributeError):
        task = next((key for key in json.loads(inputs.text.removeprefix("\ufeff")) if not key.startswith("#")), "")
    return Program.new({"main": sources.main, "files": dict(sources.files), "task": task.partition(".")[0]})


def _check(program: Program, item: JsonDict, files: Any = None) -> JsonDict:
    [result] = evaluation.evaluate(program, "checks", [item], files)
    assert result is not None
    if "error" in result:
        raise Invalid(result["error"].encode(errors="replace").decode())
    return result


def latest_runs(workflow: Workflow) -> list[Run]:
    runs = workflow.runs.slim().order_by("id")
    if not (latest := {run.name: run for run in runs}):
        raise NotFound(f"{workflow} has no WDL in it; add some with swif2 add-wdl")
    return list(latest.values())


def final_values(run: Run) -> dict[str, values.Value]:
    if not run.finished_at:
        raise Invalid(f"{run} has no outputs: {_why_no_outputs(run)}")
    found = final_outputs.in_store(run)
    return final_outputs.as_delivered(run, found, run.delivered_to) if run.delivered_to else found


def present_values(run: Run) -> dict[str, values.Value]:
    """Return the final values, or raise if one of their files is gone. A site that does not answer proves nothing."""
    found = final_values(run)
    places = [(name, kind, path) for name, value in found.items() for kind, path in values.paths(value)]
    try:
        looks = site_files.RunFiles(home_of(run.login), run.site).all(("look", path) for _, _, path in places)
    except SiteFault:
        return found
    dead = [
        f"{path} ({name}): {look.get('error') or f'It is no longer a {kind}'}"
        for name, kind, path in places
        if (look := looks["look", path]).get("kind") != kind
    ]
    if dead:
        more = f", and {len(dead) - 5} more" * bool(dead[5:])
        raise Invalid(f"{run} has lost outputs: {'; '.join(dead[:5])}{more}. To have them again, add the run again")
    return found


def _why_no_outputs(run: Run) -> str:
    of_run = Exists(Call.objects.filter(job=OuterRef("id"), run=run))
    jobs = Job.objects.filter(of_run, workflow_id=run.workflow_id, superseded=False)
    for progress, words in [(Progress.ABANDONED, "was abandoned"), (Progress.PROBLEM, "has a problem")]:
        if name := jobs.filter(progress=progress).values_list("name", flat=True).first():
            return f"{name} {words}"
    if run.ended_at:
        return run.fault or pending_reasons.of_delivery(run)
    if run.workflow.suspended:
        return f"it is suspended; start it with: swif2 run {shlex.quote(run.workflow.name)}"
    return run.fault or "it is still running"


def outputs(workflow: Workflow) -> JsonDict:
    found = [present_values(run) for run in latest_runs(workflow)]
    return {name: values.plain(value) for named in found for name, value in named.items()}
