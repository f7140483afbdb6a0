"""add-site-job and remove-site-job."""

from swifsite.client import Client, Record, UsageError
from swifsite.client.arguments import Command
from swifsite.client.swif2.add_job import SITE_JOB, keys_from
from swifsite.client.swif2.common import SITE, USER, Options, find_workflow, renamed, required
from swifsite.client.swif2.job_actions import SELECTORS, print_result, selector_from


def _request(options: Options) -> Record:
    required(options, SITE)
    if options.get("command") and not (
        options["words"] or options.keys() & {"problems", "cause", "tag", "phase", "all"}
    ):
        raise UsageError("say which jobs, or -all; JOBs go before -site, and words after it are the command")
    return selector_from(options) | renamed(options, dry_run="dry_run")


def add_site_job(server: Client, options: Options) -> None:
    request = _request(options)
    if options.get("command") and "script" in options:
        raise UsageError("add-site-job takes a command or -script FILE, and not both")
    settings = {flag.key: options[flag.key] for flag in [SITE, *SITE_JOB] if flag.key in options}
    site_job = keys_from(settings | {"words": options.get("command", [])})
    result = server.add_site_job(find_workflow(server, options), site_job, **request)
    did = "Would add" if "dry_run" in options else "Added"
    print_result(options, result, f"{did} a site job at {options['site']} to", "that had finished")


def remove_site_job(server: Client, options: Options) -> None:
    request = _request(options)
    result = server.remove_site_job(find_workflow(server, options), options["site"], **request)
    did = "Would remove" if "dry_run" in options else "Removed"
    which_not = "that had finished, had none there or no other, or had a live attempt there"
    print_result(options, result, f"{did} the site job at {options['site']} from", which_not)


COMMANDS = [
    Command(
        "add-site-job",
        "WORKFLOW [JOB...] -site SITE [COMMAND...]",
        "Let jobs run at another site too, or replace what they have for that site.\n"
        "What is not given is taken from a job's first site job, but not the account, partition or constraint.",
        add_site_job,
        [SITE, *SITE_JOB, *SELECTORS, USER],
        "calibration -all -site nersc/perlmutter -account m3120 -constraint cpu",
        "calibration fit_7 -site nersc/perlmutter -time 8h shifter fit in.dat",
    ),
    Command(
        "remove-site-job",
        "WORKFLOW [JOB...]",
        "Let jobs that have another site no longer run at this one.",
        remove_site_job,
        [SITE, *SELECTORS, USER],
        "calibration -all -site nersc/perlmutter",
    ),
]
