"""Evaluating calls' outputs at their site, which tells the reap loop what to deliver."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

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
from workflows.workdir.output_files import FoundOutputs


def harvest(login: Login, attempts: Sequence[Attempt], harvests: dict[int, FoundOutputs]) -> None:
    rows = Call.objects.filter(job_id__in=[each.job_id for each in attempts]).only("job_id", "run_id", "node", "plan")
    calls, by_run = {call.job_id: call for call in rows}, defaultdict(list)
    for attempt in attempts:
        by_run[calls[attempt.job_id].run_id].append(attempt)
    for run in Run.objects.filter(id__in=list(by_run)).defer("sources", "outline", "inputs"):
        # Before a mover makes a directory there.
        if run.login.site.reachable_from_here:
            store.claim_for(run)
        group = by_run[run.id]
        items = [_item(login, run, each, calls[each.job_id], harvests[each.id].results) for each in group]
        results = evaluation.evaluate(Program.of(run), "outputs", items, partial(site_files.on_disk, login))
        site_files.write(
            login, {path: text for each in results if each for path, text in each.get("written", {}).items()}
        )
        for attempt, item, result in zip(group, items, results, strict=True):
            if result is None:
                del harvests[attempt.id]
            else:
                _fill(harvests[attempt.id], attempt, item, result)


def _item(login: Login, run: Run, attempt: Attempt, call: Call, told: str) -> dict[str, Any]:
    # What launch.sh wrote, unless it was killed.
    first, locale, real_directory, *_ = (*told.removesuffix("\n").split("\n", 2), "", "")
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


def _fill(harvest: FoundOutputs, attempt: Attempt, item: dict[str, Any], result: dict[str, Any]) -> None:
    harvest.results = ""
    if "error" not in result:
        harvest.missing += result["missing"]
        place = (attempt.id, attempt.login_id, attempt.storage_id)
        # Whatever lies in the store is Swif's own.
        own = partial(Wanted, *place, replaceable=ANY_FILE)
        harvest.files += [own(source, f"file:{path}", size) for source, path, size in result["files"]]
        outputs = {"values": result["outputs"], "directory": item["destination"], "directories": result["directories"]}
        harvest.results = json.dumps(outputs | {"image_digest": item["image_digest"]})
    # Without a file that it reads, an output has no value that could be waived.
    elif result["missing"] and not attempt.waive_missing_outputs:
        harvest.missing.append(result["missing"].removeprefix(f"{attempt.directory}/execution/"))
    else:
        harvest.error = f"{NOT_EVALUATED}: {result['error']}"
