"""list, status, show-job, show-sites and web."""

from collections.abc import Iterator

from swifsite.client import Client, Record, UsageError
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2 import shapes
from swifsite.client.swif2.common import DISPLAY, USER, Options, find_jobs, find_workflow, is_id, printed_as_data
from swifsite.client.swif2.job_actions import cause, problem_codes


def list_workflows(server: Client, options: Options) -> None:
    archived = None if "archived" in options else "false"
    rows = [shapes.summary(each) for each in server.workflows(archived=archived, user=options.get("user"))]
    if not printed_as_data(options, "workflows", rows):
        columns = ["workflow_name", "workflow_id", "workflow_site", "jobs", "dispatched", "succeeded"]
        columns += ["skipped", "problems"] if any(row.get("skipped") for row in rows) else ["problems"]
        display.print_table(
            [[*columns, "state"], *([*(row.get(key, 0) for key in columns), _state(row)] for row in rows)]
        )


def _state(summary: Record) -> str:
    if "workflow_archived" in summary:
        return "archived"
    if summary["jobs"] and "phase" not in summary:
        return "no outputs" if "workflow_lacks_outputs" in summary else "finished"
    return "suspended" if summary["workflow_suspended"] else "running"


def status(server: Client, options: Options) -> None:
    workflow = find_workflow(server, options)
    lists = dict(_lists(server, workflow, options))
    summary = shapes.summary(workflow) if "summary" in options or not lists else None
    if not lists and options.get("display") == "json":
        display.print_json([summary])
    elif not printed_as_data(options, "status", ({"summary": summary} if summary else {}) | lists):
        separator = display.print_records([shapes.flatten(summary)] if summary else [], display.SUMMARY_COLUMN)
        for records in lists.values():
            separator = display.print_records(map(shapes.flatten, records), display.JOB_COLUMN, separator)


def _lists(server: Client, workflow: Record, options: Options) -> Iterator[tuple[str, Iterator[Record]]]:
    if "problems" in options or "cause" in options:
        codes = ",".join(problem_codes(options) if "problems" in options else []) or None
        rows = server.jobs(workflow, progress="problem", problem=codes, cause=options.get("cause"))
        yield "problems", map(shapes.problem, display.started(rows))
    if "jobs" in options:
        yield "jobs", map(shapes.job, display.started(server.jobs(workflow)))
    if "transfers" in options:
        yield "transfers", map(shapes.transfer, display.started(server.transfers(workflow)))
    if "storage" in options:
        yield "storage", map(shapes.storage, server.storage(workflow))


def show_job(server: Client, options: Options) -> None:
    words = options["words"] + [options[key] for key in ("name", "id") if key in options]
    if len(words) != 1 or not is_id(options.get("id", "0")):
        raise UsageError("show-job needs one job: -name NAME or -id ID")
    jobs = find_jobs(server, find_workflow(server, options), words[0], is_name="name" in options)
    records = [shapes.job(job) for job in jobs]
    root, value = ("job", records[0]) if len(records) == 1 else ("jobs", records)
    if not printed_as_data(options, root, value):
        display.print_records(map(shapes.flatten, records), display.JOB_COLUMN)


def show_sites(server: Client, options: Options) -> None:
    sites = [
        {"site_name": site["name"], "site_batch": site["batch"], "site_default": int(site["default"])}
        | ({"site_login_host": site["host"], "site_mover": site["mover"]} if site["host"] else {})
        for site in server.sites()
    ]
    if not printed_as_data(options, "sites", sites):
        display.print_records((site.items() for site in sites), display.JOB_COLUMN)


def web(server: Client, options: Options) -> None:
    body = {"workflow": find_workflow(server, options)["id"]} if "workflow" in options else {}
    link = server.post("sign-in-links/", **body)
    print(link.get("url") or server.url + link["path"])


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
        "Show a workflow's counts, problems, jobs, transfers or storage.",
        status,
        [
            Flag("summary", "", "the counts; the default"),
            Flag("problems problem", "CODE...", "the jobs with these problems, or with any"),
            Flag("cause", "ID", "the jobs whose problems have this cause", cause),
            Flag("jobs runs", "", "every job, with its attempts"),
            Flag("transfers", "", "every file that was moved, or is to be"),
            Flag("storage", "", "its staged inputs, directories and kept files at each site; see free-kept"),
            USER,
            DISPLAY,
        ],
        "calibration -problems",
        "calibration -summary -jobs -display json",
    ),
    Command(
        "show-job",
        "WORKFLOW [JOB...]",
        "Show a job, and why it is waiting. JOB is an id or a name.",
        show_job,
        [Flag("name", "NAME", "every job of this name"), Flag("id jid", "ID", "one job"), USER, DISPLAY],
        "calibration -name fit_7",
    ),
    Command("show-sites", "", "List the sites.", show_sites, [DISPLAY], ""),
    Command("web", "[WORKFLOW]", "Print a link that signs you in to the dashboard, once.", web, [USER], "calibration"),
]
