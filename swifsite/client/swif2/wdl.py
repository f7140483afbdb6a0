"""Commands for WDL runs."""

import json
import sys

from swifsite.client import Client
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display, terminal
from swifsite.client.swif2.common import DISPLAY, USER, Options, find_workflow, printed_as_data, renamed, required

WDL = Flag("wdl", "FILE", "the WDL file; what it imports is sent along")
INPUTS = Flag("inputs", "JSON", "the file of its inputs")


def add_wdl(server: Client, options: Options) -> None:
    required(options, WDL)
    with terminal.bars() as show:
        run = server.add_wdl(
            options["workflow"],
            options["wdl"],
            options.get("inputs"),
            upload="upload" in options,
            user=options.get("user"),
            on_progress=show,
            cache="no_cache" not in options,
            on_host="on_host" in options,
            outdir=options.get("outdir", ""),
            **renamed(options, site="site", account="account", partition="partition", constraint="constraint"),
        )
    _warn(run["warnings"])
    shown = {"workflow_id": run["workflow"], "workflow_name": run["workflow_name"], "workflow_user": run["user"]}
    shown |= {"run_id": run["id"], "run_name": run["name"]}
    shown |= {f"upload_{key}": value for key, value in run.get("upload", {}).items()}
    if not printed_as_data(options, "run", shown):
        display.print_pairs(shown.items(), display.SUMMARY_COLUMN)


def wdl_validate(server: Client, options: Options) -> None:
    warnings = server.validate_wdl(options["file"], options.get("inputs"))
    _warn(warnings)
    if not printed_as_data(options, "validation", {"valid": True, "warnings": warnings}):
        inputs = f", and so is {options['inputs']}, whose files add-wdl looks for" if "inputs" in options else ""
        display.print_line(f"{options['file']} is valid{inputs}")


def wdl_inputs(server: Client, options: Options) -> None:
    print(json.dumps(server.wdl_inputs(options["file"], optional="optional" in options), indent=2))


def wdl_outputs(server: Client, options: Options) -> None:
    print(json.dumps(server.wdl_outputs(find_workflow(server, options)), indent=2))


def download(server: Client, options: Options) -> None:
    with terminal.bars() as show:
        result = server.download(find_workflow(server, options), options["dir"], show)
    if not printed_as_data(options, "download", {key: result[key] for key in ("files", "bytes", "bytes_fetched")}):
        had = result["bytes"] - result["bytes_fetched"]
        sizes = display.size(result["bytes"]) + f", of which {display.size(had)} were there already" * (had > 0)
        display.print_line(f"Downloaded {display.count(result['files'], 'file')} to {options['dir']}: {sizes}")


def pull_image(server: Client, options: Options) -> None:
    pull = server.pull_image(options["image"], options.get("site", ""))
    if not printed_as_data(options, "image", pull):
        done = f"Pulled {options['image']} at {pull['site']}{pull['digest'] and ': '}{pull['digest']}"
        later = f"The next job at {pull['site']} that needs {options['image']} pulls it afresh"
        display.print_line(done if pull["state"] == "present" else later)


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"swif2: warning: {display.one_line(warning)}", file=sys.stderr)


COMMANDS = [
    Command(
        "add-wdl",
        "WORKFLOW",
        "Add a run of a WDL file, and create the workflow if need be.\nA new workflow is suspended until you run it.",
        add_wdl,
        [
            WDL,
            INPUTS,
            Flag("site", "SITE", "where its calls run; default: the workflow's site, or the default site"),
            Flag("account", "ACCOUNT", "Slurm account, for the calls that name none"),
            Flag("partition", "PARTITION", "the same for the partition"),
            Flag("constraint", "FEATURES", "the same for features"),
            Flag("no-cache", "", "run every call, even one whose result is known"),
            Flag("on-host", "", "run every command on the host, and not in its task's image"),
            Flag("outdir", "DIR", "where at the home site the final outputs go; default: ~/swif-outputs"),
            Flag("upload", "", "send those of the input files and directories that are on this machine"),
            USER,
            DISPLAY,
        ],
        "assembly -wdl assemble.wdl -inputs sample7.json",
        "assembly -wdl assemble.wdl -inputs sample7.json -upload -site nersc/perlmutter",
    ),
    Command(
        "wdl-validate",
        "FILE",
        "Check a WDL file with what it imports, and its inputs if they are given.",
        wdl_validate,
        [INPUTS, DISPLAY],
        "assemble.wdl -inputs sample7.json",
    ),
    Command(
        "wdl-inputs",
        "FILE",
        "Print a template for a WDL file's inputs, as JSON.",
        wdl_inputs,
        [Flag("optional all", "", "include those that may be left out")],
        "assemble.wdl -optional",
    ),
    Command("wdl-outputs", "WORKFLOW", "Print a finished WDL run's outputs, as JSON.", wdl_outputs, [USER], "assembly"),
    Command(
        "download",
        "WORKFLOW DIR",
        "Fetch a finished WDL run's output files, and write DIR/outputs.json.\nRun again, it goes on where it stopped.",
        download,
        [USER, DISPLAY],
        "assembly results",
    ),
    Command(
        "pull-image",
        "IMAGE",
        "Pull a container image afresh, after its tag has moved.\nCalls that ran in the old one are then run again.",
        pull_image,
        [Flag("site", "SITE", "default: the default site"), DISPLAY],
        "quay.io/lab/tool:latest -site nersc/perlmutter",
    ),
]
