"""problems, diagnose, usage and history."""

import shlex
import textwrap
from collections.abc import Callable, Iterator

from swifsite.client import Client, Record
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2 import shapes
from swifsite.client.swif2.common import DISPLAY, USER, Options, find_workflow, printed_as_data
from swifsite.client.swif2.logs import JOB_NAME, find_one_job


def problems(server: Client, options: Options) -> None:
    workflow = find_workflow(server, options)
    groups = server.problems(workflow)
    if printed_as_data(options, "causes", groups):
        return
    shown = sum(group["count"] for group in groups)
    print(f"{display.count(shown, 'problem')}, from {display.count(len(groups), 'cause')}" if groups else "No problems")
    for group in groups:
        print("\n" + "\n".join(map(display.one_line, _cause_lines(group))))
    if (rest := workflow["progress"]["problem"] - shown) > 0 and len(groups) >= 200:
        print(f"\nand {rest} more, with rarer causes")


def _cause_lines(group: Record) -> Iterator[str]:
    example = group["example"]
    code = "" if group["exit_code"] is None else f", exit code {group['exit_code']}"
    yield f"cause {group['cause']}: {display.count(group['count'], 'job')}, {group['problem']}{code}"
    rows = {
        "line": group["pattern"],
        "example": f"{example['job_name']} (job {example['job']}): {example['line']}",
        "nodes": ", ".join(group["nodes"]),
        "rules": group["rule_note"],
        "fix": f"{group['advice']}:",
        "": group["command"],
    }
    yield from (f"  {label:8} {text}" for label, text in rows.items() if text)


def diagnose(server: Client, options: Options) -> None:
    workflow = find_workflow(server, options)
    if "jobs" in options:
        jobs = display.started(server.waiting(workflow))
        if not printed_as_data(options, "jobs", jobs):
            for job in jobs:
                display.print_line(f"{job['id']} {job['name']}: {job['reason']}")
    elif not printed_as_data(options, "reasons", reasons := server.diagnose(workflow)):
        print("\n".join(reason_lines(reasons)) or "No job is waiting")


def reason_lines(reasons: list[Record]) -> list[str]:
    def which(each: Record) -> str:
        return each["example"] and f" ({'such as ' * (each['jobs'] > 1)}{each['example']})"

    return [
        display.one_line(f"{display.count(each['jobs'], 'job')}: {each['reason']}{which(each)}") for each in reasons
    ]


def usage(server: Client, options: Options) -> None:
    kinds = server.usage(workflow := find_workflow(server, options))
    if not printed_as_data(options, "usage", kinds):
        paragraphs = ["\n".join(_usage_lines(kind)) for kind in kinds]
        for each in server.suggestions(workflow):
            command = shlex.join(["swif2", "run", workflow["name"], "-bundle", each["length"]])
            paragraphs.append(
                "\n".join([*textwrap.wrap(each["advice"], 100), *[f"  {command}"] * bool(each["length"])])
            )
        print("\n\n".join(paragraphs) or "No attempt has succeeded or run into a limit yet")


def _usage_lines(kind: Record) -> Iterator[str]:
    yield f"{display.one_line(kind['name'])}: {display.count(kind['attempts'], 'attempt')}"
    yield f"  memory   {_resource(kind['ram_bytes'], display.size)}"
    yield f"  time     {_resource(kind['time_secs'], display.duration)}"
    if kind["cpu_efficiency"] is not None:
        yield f"  cpu      {kind['cpu_efficiency']:.0%} of the cores' time was used"
    if kind["suggestion"]:
        yield f"  suggest  {kind['suggestion']}"


def _resource(figures: Record, spell: Callable[[int], str]) -> str:
    asked = " to ".join(dict.fromkeys(spell(figures[key]) for key in ("asked_least", "asked_most") if figures[key]))
    said = [f"asked for {asked or 'nothing'}", "use not measured"]
    if figures["used_most"] is not None:
        said[1] = f"used {spell(figures['used_median'])} (median), {spell(figures['used_most'])} (most)"
    return "; ".join(said + ([f"{figures['exceeded']} ran out"] if figures["exceeded"] else []))


def history(server: Client, options: Options) -> None:
    workflow = find_workflow(server, options)
    job = find_one_job(server, workflow, options, "history")["id"] if options["words"] or "name" in options else None
    events = display.started(server.events(workflow, job))
    if printed_as_data(options, "history", events):
        return
    for event in events:
        at = shapes.clock_time(shapes.milliseconds(event["at"]) or 0).removesuffix(".0")
        subject = " ".join(f"{key} {event[key]}" for key in ("job", "attempt") if event[key]) or "workflow"
        move = event["new_state"] and f"{event['old_state'] or 'new'} -> {event['new_state']}"
        display.print_line(f"{at} {event['actor']}: {', '.join(filter(None, [subject, move, event['reason']]))}")


COMMANDS = [
    Command(
        "problems",
        "WORKFLOW",
        "Group a workflow's problems by cause, and suggest a fix for each.",
        problems,
        [USER, DISPLAY],
        "calibration",
    ),
    Command(
        "diagnose",
        "WORKFLOW",
        "Say why jobs are not moving.",
        diagnose,
        [Flag("jobs", "", "a line for each job"), USER, DISPLAY],
        "calibration",
        "calibration -jobs",
    ),
    Command(
        "usage",
        "WORKFLOW",
        "Compare the memory and time that jobs asked for with what they used, and suggest a request.",
        usage,
        [USER, DISPLAY],
        "calibration",
    ),
    Command(
        "history",
        "WORKFLOW [JOB...]",
        "List what has happened to a workflow or to one job, and who or which rule did it.",
        history,
        [JOB_NAME, USER, DISPLAY],
        "calibration fit_7",
    ),
]
