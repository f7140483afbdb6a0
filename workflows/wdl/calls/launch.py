"""Writes the files that a call's attempt starts with.

script, dockerScript   the command, and what runs it in a container
inputs/N/NAME          its inputs
written/               what write_lines() and the like made
execution/             where the command runs
"""

import shlex
from collections.abc import Mapping, Sequence

from django.db.models import F

from sites import containers
from sites.containers import pulls
from sites.shells import exports, library
from transfers.models import Transfer, path_of
from workflows.models import Attempt
from workflows.plugins import Launch
from workflows.wdl.models import Call
from workflows.wdl.values import HERE, is_under

OUTDATED = "has changed since the call was evaluated"


def launches(attempts: Sequence[Attempt]) -> dict[int, Launch]:
    rows = Call.objects.filter(job_id__in=[each.job_id for each in attempts]).only("job_id", "error", "plan")
    calls = {call.job_id: call for call in rows.annotate(on_host=F("run__on_host"))}
    found = _outdated([each for each in attempts if calls[each.job_id].plan.get("consulted")], calls)
    for attempt in (each for each in attempts if each.id not in found):
        try:
            found[attempt.id] = _launch(attempt, calls[attempt.job_id], on_host=calls[attempt.job_id].on_host)
        except ValueError as error:
            found[attempt.id] = Launch(error=f"Its image cannot be run: {error}")
    return found


def _outdated(attempts: Sequence[Attempt], calls: Mapping[int, Call]) -> dict[int, Launch]:
    """Fail the attempts that were staged another version of a file than their expressions saw. They are retried."""
    consulted = {each.id: calls[each.job_id].plan["consulted"] for each in attempts}
    staged = Transfer.objects.filter(attempt_id__in=list(consulted), copy__isnull=False)
    found = {}
    for attempt_id, remote, stamp in staged.values_list("attempt_id", "remote", "copy__file__stamp"):
        if _version(consulted[attempt_id].get(path := path_of(remote), stamp)) != _version(stamp):
            found[attempt_id] = Launch(error=f"Its input {path} {OUTDATED}")
    return found


def _version(stamp: str) -> list[str]:
    """Drop the inode's change time from a stamp, since a new link to the file changes it."""
    return [part for position, part in enumerate(stamp.split()) if position != 2]


def _launch(attempt: Attempt, call: Call, *, on_host: bool) -> Launch:
    if call.error:
        return Launch(error=f"It cannot be evaluated: {call.error}")
    plan, directory, site = call.plan, attempt.directory, attempt.login.site
    if not on_host and (error := containers.no_runtime(site, attempt.job.image)):
        return Launch(error=error)
    for path in plan["references"]:
        if not any(is_under(path, each) for each in site.references):
            return Launch(error=f"Its input {path} is reference data, which {site} does not have")
    runtime = plan["runtime"]
    variables = {name: value.replace(HERE, directory) for name, value in plan["variables"].items()}
    head = f"#!/bin/bash\ncd -- {shlex.quote(f'{directory}/execution')} || exit\n{exports(variables)}\n"
    scripts = {"script": head + attempt.command.replace(HERE, directory).removesuffix("\n") + "\n"}
    places = (directory, f"{directory}/script", f"{directory}/execution")
    if text := containers.command(attempt.login, attempt.job.image, *places, gpu=bool(runtime["gpus"])):
        scripts["dockerScript"] = text
    codes = runtime["return_codes"]
    settings = {
        "directory": directory,
        "paperwork": attempt.paperwork,
        "script": list(scripts)[-1],
        "return_codes": codes if codes == "*" else " ".join(map(str, codes)),
        "fail_on_stderr": "yes" if runtime["fail_on_stderr"] else "",
    }
    lines = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
    lines += [f"directories=({shlex.join(plan['directories'])})", library("workflows.wdl.calls", "launch.sh")]
    written = {path.removeprefix(f"{HERE}/"): text.replace(HERE, directory) for path, text in plan["written"].items()}
    copies = {f"{attempt.paperwork}/{name}": text for name, text in scripts.items()}
    if pull := pulls.node_script_with_digest(attempt.login, attempt.job.image):
        written[".swif/pull"] = pull
    return Launch({**scripts, **copies, **written, ".swif/launch": "\n".join(lines)})
