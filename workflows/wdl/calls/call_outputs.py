"""Evaluates calls' outputs at their site, which tells the reap loop what to deliver."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from sites.containers import pulls
from sites.models import Login
from transfers.movers import ANY_FILE
from transfers.queue import Wanted
from workflows.models import Attempt
from workflows.models.choices import NOT_EVALUATED
from workflows.wdl import evaluation
from workflows.wdl.evaluation import Program
from workflows.wdl.files import site_files, store
from workflows.wdl.models import Call, Run
from workflows.wdl.values import JsonDict
from workflows.workdir.output_files import FoundOutputs


def collect(login: Login, attempts: Sequence[Attempt], found: dict[int, FoundOutputs]) -> None:
    rows = Call.objects.filter(job_id__in=[each.job_id for each in attempts]).only("job_id", "run_id", "node", "plan")
    calls, by_run = {call.job_id: call for call in rows}, defaultdict(list)
    for attempt in attempts:
        by_run[calls[attempt.job_id].run_id].append(attempt)
    for run in Run.objects.filter(id__in=list(by_run)).slim():
        # The store must be claimed before a mover makes a directory in it.
        if run.login.site.reachable_from_here:
            store.claim_for(run)
        group = by_run[run.id]
        items = [_item(login, run, each, calls[each.job_id], found[each.id].results) for each in group]
        results = evaluation.evaluate(Program.of(run), "outputs", items, partial(site_files.on_disk, login))
        written = {path: text for each in results if each for path, text in each.get("written", {}).items()}
        site_files.write(login, written)
        for attempt, item, result in zip(group, items, results, strict=True):
            if result is None:
                del found[attempt.id]
            else:
                _fill(found[attempt.id], attempt, item, result)


def _item(login: Login, run: Run, attempt: Attempt, call: Call, reported: str) -> JsonDict:
    # launch.sh wrote these lines, unless it was killed.
    first, locale, real_directory, *_ = (*reported.removesuffix("\n").split("\n", 2), "", "")
    code, _space, digest = first.partition(" ")
    return {
        "node": call.node,
        "bindings": call.plan["bindings"],
        "task": call.plan["task"],
        "return_code": int(code) if code.isascii() and code.isdigit() and len(code) < 4 else attempt.exit_code or 0,
        "locale": locale,
        "image_digest": pulls.as_digest(digest),
        "directory": attempt.directory,
        "real_directory": real_directory or attempt.directory,
        "stdout": attempt.log_path("stdout"),
        "stderr": attempt.log_path("stderr"),
        "destination": store.directory_of(run, attempt),
        "references": login.site.references,
        "contained": bool(attempt.job.image) and login.site.has_containers,
    }


def _fill(found: FoundOutputs, attempt: Attempt, item: JsonDict, result: JsonDict) -> None:
    found.results = ""
    if "error" not in result:
        found.missing += result["missing"]
        place = (attempt.id, attempt.login_id, attempt.storage_id)
        # Everything in the store is Swif's own, so any file there may be replaced.
        own = partial(Wanted, *place, replaceable=ANY_FILE)
        found.files += [own(source, f"file:{path}", size) for source, path, size in result["files"]]
        outputs = {"values": result["outputs"], "directory": item["destination"], "directories": result["directories"]}
        found.results = json.dumps(outputs | {"image_digest": item["image_digest"]})
    # An output that reads a missing file has no value, so the missing file cannot be waived.
    elif result["missing"] and not attempt.waive_missing_outputs:
        found.missing.append(result["missing"].removeprefix(f"{attempt.directory}/execution/"))
    else:
        found.error = f"{NOT_EVALUATED}: {result['error']}"
