"""Pages name their own controls, and offer only what can be done."""

import ast
import re
from pathlib import Path

import pytest

import workflows
from sites.shells.ssh.shell import not_connected
from tests import wdls
from tests.pages import address, browser, confirm, links, text
from tests.tasks import job, run, script
from workflows.models import Job, SiteJob
from workflows.pipelines.plugin import Pipelines
from workflows.problems import advice
from workflows.wdl.plugin import Wdl
from workflows.web.wording import for_pages

ROOT = Path(workflows.__file__).parent.parent
NAMES_A_COMMAND = re.compile(r"(?<![\w}/.-])-(?!cert\.pub)[a-z]{3}|\bswif2 [a-z]|\b[a-z]+-jobs\b")
# Their words go to a terminal, a shell, an e-mail or the API, or they refuse what no page can ask for.
NOT_ON_PAGES = re.compile(
    r"/(api|migrations|batch|containers|scriptlet)/"
    r"|/(notices|rollup|wording|inline_sites|add_jobs|site_jobs|batch_options|ssh_connection|sftp_ends)\.py"
)
# Refusals that no form can meet, the commands of which pages make buttons, and a new rule as its page lists it.
FOR_COMMANDS = re.compile(r"say (which jobs|what to change, such)|[a-z]+-jobs( -|$)|pipeline rollbackStream|Added x: ")
EXAMPLES = {"rule.flags": "-problems X -then retry"} | dict.fromkeys(["flags", "self.flags", "login.flags"], "-site s")


def sentences(file):
    tree = ast.parse(file.read_text())
    skipped = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            skipped.update(node.values)
            parts = [it.value if isinstance(it, ast.Constant) else ast.unparse(it.value) for it in node.values]
            names = [EXAMPLES.get(part, "x") for part in parts]
            yield "".join(
                part if isinstance(it, ast.Constant) else name
                for it, part, name in zip(node.values, parts, names, strict=True)
            )
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            yield node.value


@pytest.mark.once
def test_no_reason_in_the_source_names_a_flag_or_a_command_on_a_page():
    files = [file for part in ("workflows", "transfers", "sites") for file in (ROOT / part).rglob("*.py")]
    said = [each for file in files if not NOT_ON_PAGES.search(str(file.relative_to(ROOT))) for each in sentences(file)]
    known = [*advice.KNOWN_LINES, *Pipelines.advice, *Wdl.advice]
    said += [fix[0] for *_, fix in known]
    naming = [each for each in said if " " in each and NAMES_A_COMMAND.search(each) and not FOR_COMMANDS.match(each)]
    assert len(naming) > 10
    assert "\n".join(each for each in naming if NAMES_A_COMMAND.search(for_pages(each))) == ""


@pytest.mark.once
def test_a_login_s_names_go_with_the_command_and_other_words_stay():
    held = not_connected("-site 'my farm' -name 'it'\"'\"'s'")
    assert for_pages(f"{held}. Then -ram <b>").endswith("a code: press Connect under Your logins. Then -ram <b>")
    retried = "retried with -ram 2GB, -time 1h by rule 3 (-problems X -log-matches '(a)' -ram mult 2 -then retry)"
    assert for_pages(retried) == "retried with memory 2GB, time 1h by rule 3"


def test_a_limit_s_reason_leads_to_the_limits_and_the_command_keeps_its_flag(swif):
    for name in ("a", "b"):
        swif(f"add-job w -create -name {name} true")
    client, waiting = browser(swif), Job.objects.get(name="b").get_absolute_url()
    for page in (address(), address("jobs/"), waiting):
        assert "workflow is suspended; Run starts it" in text(client.get(page))
    swif("run w -joblimit 1")
    swif.settle()
    for page in (address(), address("jobs/"), waiting):
        assert "job limit of 1 is reached; raise it in Limits" in text(client.get(page))
    assert (address("limits/"), "Limits") in links(client.get(waiting))
    assert (address("limits/"), "Limits") not in links(browser(swif.person("passer-by")).get(address()))
    assert "raise -joblimit" in swif("diagnose w").out


def test_a_scriptlet_takes_only_memory_and_time(swif):
    run(swif, script("s", "1 / 0"), job("j", "false"))
    client, scriptlet = browser(swif), SiteJob.objects.get(job__name="s[0]")
    url = address("act/", "T-1.0", action="modify", job=scriptlet.job_id)
    question = client.get(url)
    assert re.findall(r'name="(command|cores|partition|site|\w+_0)"', question.text) == ["ram_bytes_0", "time_secs_0"]
    assert scriptlet.command not in question.text
    assert "a scriptlet is no batch job" in text(confirm(client, url, command="true"))
    for flags in ("-names s[0] -cores 2", "-names s[0] -partition p", "-all -command true", "-all -shell /bin/sh"):
        assert "a scriptlet is no batch job" in swif.refusal(f"modify-jobs T {flags}")
    both = client.get(address("act/", "T-1.0", action="modify", matching="yes")).text
    assert ('name="partition"' in both, 'name="command"' in both, 'name="old_directory"' in both) == (
        True,
        False,
        False,
    )
    assert swif("modify-jobs T -all -cores 2").out.startswith("Modified 2 jobs")
    assert swif("modify-jobs T -names s[0] -time 5min").out.startswith("Modified 1 job")
    assert SiteJob.objects.get(id=scriptlet.id).command == scriptlet.command


def test_a_wdl_call_s_command_can_be_mended_once_it_has_one(swif):
    fails = wdls.task("t", "exit ~{n}", "Int n", "File said = stdout()")
    calls = """call t as good { input: n = 0 }  call t as ran { input: n = 3 }
        call t as unread { input: n = read_int(good.said) }"""
    wdls.Wdl(swif).start(wdls.document(fails, wdls.workflow(calls)))
    ran, unread = (Job.objects.get(name__endswith=name).id for name in ("ran", "unread"))
    client = browser(swif)
    assert "exit 3" in text(client.get(address("act/", action="modify", job=ran)))
    assert 'name="command"' not in client.get(address("act/", action="modify", job=unread)).text
    assert "has no command yet" in swif.refusal(f"modify-jobs w {unread} -command true")
    assert "always run by bash" in swif.refusal(f"modify-jobs w {ran} -shell /bin/sh")
    swif(f"modify-jobs w {ran} -command true")
    swif.settle()
    assert "ran loses its modified command if" in swif(f"rollback w {ran} -dry-run").out
