"""python -m tests.screenshots DIRECTORY [PAGE...]: every page, wide and narrow, light and dark.

The made-up lab takes some minutes to run, and is kept in the directory for the next time.
"""

import itertools
import os
import shutil
import sys
from datetime import timedelta
from pathlib import Path

import django
from django.apps import apps
from django.utils import timezone
from playwright.sync_api import sync_playwright

from tests.e2e.browser import QUIET
from tests.e2e.server import Server

SIZES = {"wide": {"width": 1360, "height": 860}, "narrow": {"width": 390, "height": 800}}


def pages():
    """By name: the address, and the button to press there, if any."""
    from tests.screenshots import assembly
    from workflows.models import Job, Workflow
    from workflows.pipelines.models import Stream, Task

    workflow = Workflow.objects.get(name="recon_2026-11_ver03")
    home = workflow.get_absolute_url()
    failed = workflow.jobs.filter(problem="SLURM_FAILED").order_by("-attempt_count", "id").first()
    tabs = ("problems", "jobs", "graph", "trends", "stale", "rules", "history", "tags")
    task = Task.objects.get(name="Prompt").get_absolute_url()
    stream = Stream.objects.get(path="71402").get_absolute_url()
    return {
        "overview": ("/", ""),
        "summary": (home, ""),
        **{tab: (f"{home}{tab}/", "") for tab in tabs},
        "job": (failed.get_absolute_url(), ""),
        "waiting-job": (Job.objects.get(name="publish").get_absolute_url(), ""),
        "attempt": (failed.latest_attempt.get_absolute_url(), ""),
        **{verb.lower(): (f"{home}problems/", verb) for verb in ("Modify", "Abandon", "Limits", "Pause")},
        "add-rule": (f"{home}rules/", "Add a rule"),
        "tasks": ("/tasks/", ""),
        "upload-task": ("/tasks/upload/", ""),
        "task": (task, ""),
        **{f"task-{tab}": (f"{task}{tab}/", "") for tab in ("streams", "instances", "plots", "xml")},
        "process-plots": (f"{task}plots/?process=recon.track", ""),
        "create-stream": (task, "Create a stream"),
        "stream": (stream, ""),
        "rollback": (stream, "Roll back"),
        "instance": (Job.objects.get(name="split[71402]").get_absolute_url(), ""),
        **{name: (address, "") for name, address in assembly.pages().items()},
        "hold": ("/sites/", "Hold"),
        **{f"all-{name}": (f"/{name}/", "") for name in ("jobs", "trends", "history")},
        **{name: (f"/{name}/", "") for name in ("transfers", "staged", "tape", "logins")},
        "pools": ("/pools/", ""),
        "pool": ("/pools/1/", ""),
        "login-health": ("/logins/health/", ""),
        "resume": ("/transfers/", "Resume all that failed"),
        "add-login": ("/logins/", "Add a login"),
        "change-login": ("/logins/", "Change"),
        "add-storage": ("/logins/", "Add storage"),
        **{name: (f"/{name}/", "") for name in ("sites", "loops", "messages", "submit", "profile")},
    }


def main(directory, *wanted):
    (directory := Path(directory).resolve()).mkdir(exist_ok=True)
    is_new, server = not (directory / "home").exists(), Server(directory)
    os.environ.update(SWIF_HOME=server.env["SWIF_HOME"], SWIF_OWNER="gluex", DJANGO_SETTINGS_MODULE="swifsite.settings")
    django.setup()
    if is_new:
        from tests.screenshots import assembly, lab, pool, traffic

        assembly.add(me := lab.live())
        traffic.add(me)
        pool.add(me)
    shown = {name: page for name, page in pages().items() if not wanted or name in wanted}
    server.start("serve", "--no-workers", health=503)
    # No worker serves the made-up farm, and the pages need not say so.
    apps.get_model("sites.Lease").objects.update(due_at=timezone.now() + timedelta(hours=1))
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
            page = browser.new_page(timezone_id="America/New_York")
            page.on("console", lambda message: print(page.url, message.text))
            page.goto(server.swif2("web").strip())
            for (name, (address, button)), size in itertools.product(shown.items(), SIZES):
                page.set_viewport_size(SIZES[size])
                page.goto(f"http://{server.address}{address}", wait_until="networkidle")
                if button:
                    page.get_by_role("button", name=button, exact=True).first.click()
                    page.wait_for_selector("dialog[open]")
                if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                    print(f"{name} is too wide for a {size} window")
                for theme in ("light", "dark"):
                    page.emulate_media(color_scheme=theme)
                    page.screenshot(path=directory / f"{name}-{size}-{theme}.png", full_page=not button)
    finally:
        server.stop()
        print(server.log.read_text())


main(*sys.argv[1:])
