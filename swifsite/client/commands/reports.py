"""Commands that only look."""

import json
import sys
from collections.abc import Iterable
from itertools import chain, islice

from swifsite.client import display, shapes, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.commands import DISPLAY, USER, find_workflow
from swifsite.client.connection import Connection
from swifsite.client.errors import ClientError, UsageError
from swifsite.client.untyped import Any


def list_workflows(server: Connection, options: dict[str, Any]) -> None:
    archived = None if "archived" in options else "false"
    rows = [shapes.summary(each) for each in server.pages("workflows/", archived=archived, user=options.get("user"))]
    if options.get("display") == "json":
        display.print_json(rows)
        return
    columns = ["workflow_name", "workflow_id", "workflow_site", "jobs", "dispatched", "succeeded", "problems"]
    display.print_table([[*columns, "state"], *([*(row[key] for key in columns), _state(row)] for row in rows)])


def _state(summary: dict[str, Any]) -> str:
    if "workflow_archived" in summary:
        return "archived"
    if summary["jobs"] and "phase" not in summary:
        return "finished"
    return "suspended" if summary["workflow_suspended"] else "running"


def status(server: Connection, options: dict[str, Any]) -> None:
    workflow = find_workflow(server, options)
    sections: dict[str, Iterable[dict[str, Any]]] = {}
    if "summary" in options or not {"jobs", "problems"} & options.keys():
        sections["summary"] = [shapes.summary(workflow)]
    if "problems" in options:
        codes = ",".join(options["problems"]).upper() or None
        rows = server.pages("jobs/", workflow=workflow["id"], progress="problem", problem=codes)
        sections["problems"] = map(shapes.problem, _started(rows))
    if "jobs" in options:
        sections["jobs"] = map(shapes.job, _started(server.pages("jobs/", workflow=workflow["id"])))
    if options.get("display") != "json":
        _print_records(sections)
    elif list(sections) == ["summary"]:
        display.print_json(sections["summary"])
    else:
        for position, (name, records) in enumerate(sections.items()):
            sys.stdout.write(f'{", " if position else "{"}"{name}": ')
            if name == "summary":
                sys.stdout.write(json.dumps(*records))
            else:
                display.print_json_array(records)
        print("}")


def _started(rows: Iterable[dict[str, Any]]) -> Iterable[dict[str, Any]]:
    """Fetch the first page now, so that a refusal comes before any output."""
    rows = iter(rows)
    return chain(list(islice(rows, 1)), rows)


def _print_records(sections: dict[str, Iterable[dict[str, Any]]]) -> None:
    separator = ""
    for name, records in sections.items():
        for record in records:
            sys.stdout.write(separator)
            separator = "\n"
            column = display.SUMMARY_COLUMN if name == "summary" else display.JOB_COLUMN
            display.print_pairs(shapes.flatten(record), column)


def show_job(server: Connection, options: dict[str, Any]) -> None:
    workflow = find_workflow(server, options)
    name, job_id = options.get("name"), options.get("id")
    for word in options["words"]:
        name, job_id = (name, int(word)) if word.isascii() and word.isdecimal() else (word, job_id)
    if bool(name) == bool(job_id) or len(options["words"]) > 1:
        raise UsageError("show-job needs one job: -name NAME or -id ID")
    ids = [row["id"] for row in server.pages("jobs/", workflow=workflow["id"], name=name)] if name else [job_id]
    rows = [row for each in ids if (row := server.get(f"jobs/{each}/"))["workflow"] == workflow["id"]]
    if not rows:
        raise ClientError(f"workflow {workflow['name']} has no job {f'named {name}' if name else f'with id {job_id}'}")
    records = [shapes.job(row) for row in rows]
    if options.get("display") == "json":
        display.print_json(records[0] if len(records) == 1 else records)
    else:
        _print_records({"jobs": records})


def diagnose(server: Connection, options: dict[str, Any]) -> None:
    reasons = server.get(f"workflows/{find_workflow(server, options)['id']}/diagnosis/")
    if options.get("display") == "json":
        display.print_json(reasons)
    else:
        print("\n".join(reason_lines(reasons)) or "No job is waiting")


def reason_lines(reasons: list[dict[str, Any]]) -> list[str]:
    return [f"{display.count(each['jobs'], 'job')}: {display.one_line(each['reason'])}" for each in reasons]


def show_sites(server: Connection, options: dict[str, Any]) -> None:
    sites = [
        {"site_name": site["name"], "site_batch": site["batch"], "site_default": int(site["default"])}
        for site in server.pages("sites/")
    ]
    if options.get("display") == "json":
        display.print_json(sites)
    else:
        _print_records({"sites": sites})


def web(server: Connection, options: dict[str, Any]) -> None:
    body = {"workflow": find_workflow(server, options)["id"]} if "workflow" in options else {}
    print(server.url + server.post("sign-in-links/", **body)["path"])


COMMANDS = [
    Command(
        "list",
        "",
        "List your workflows.",
        list_workflows,
        [Flag("archived", "", "include the archived ones"), USER, DISPLAY],
        "-display json",
    ),
    Command(
        "status",
        "WORKFLOW",
        "Show a workflow's counts, its problems or its jobs.",
        status,
        [
            Flag("summary", "", "the counts; the default"),
            Flag("problems problem", "CODE...", "the jobs with these problems, or with any"),
            Flag("jobs", "", "every job"),
            USER,
            DISPLAY,
        ],
        "calibration -problems",
    ),
    Command(
        "show-job",
        "WORKFLOW [JOB...]",
        "Show a job, and why it is waiting. JOB is an id or a name.",
        show_job,
        [Flag("name", "NAME", "every job of this name"), Flag("id jid", "ID", "one job", units.integer), USER, DISPLAY],
        "calibration -name fit_7",
    ),
    Command("diagnose", "WORKFLOW", "Say why jobs are not moving.", diagnose, [USER, DISPLAY], "calibration"),
    Command("show-sites", "", "List the sites.", show_sites, [DISPLAY], ""),
    Command("web", "[WORKFLOW]", "Print a link that signs you in to the dashboard, once.", web, [USER], "calibration"),
]
