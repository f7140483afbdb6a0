"""Every way to submit can be a delegate's, and makes the account's workflow."""

import json
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from tests import tasks, wdls
from tests.pages import browser
from workflows.models import Workflow

WDL = wdls.document(wdls.task("t", "cat '~{f}'", "File f"), wdls.workflow("call t { input: f }", inputs="File f"))
FILES = {
    "w.json": json.dumps({"name": "w", "jobs": [{"command": "true"}]}),
    "w.jsub": "PROJECT: p\nTRACK: t\nCOMMAND: true",
    "w.xml": tasks.document(tasks.job("a")),
    "w.wdl": wdls.document(wdls.workflow("")),
}


@pytest.fixture
def alice(swif, site, give_login):
    give_login(alice := swif.person("alice"), site)
    return alice


@pytest.fixture
def bob(swif, alice):
    alice.user.delegates.add((bob := swif.person("bob")).user)
    return bob


def owners():
    return [workflow.owner.username for workflow in Workflow.objects.listed()]


def second_step(client, name, path="/submit/", field="file"):
    """Where the form of the next page goes, and what it holds."""
    shown = client.post(path, {field: SimpleUploadedFile(name, FILES[name].encode()), "owner": "alice"}, follow=True)
    form = shown.context["form"]
    action = {"w.xml": "upload-task", "w.wdl": "add-wdl"}.get(name)
    values = {each: form[each].value() for each in form.fields if form[each].value() is not None}
    return reverse(action) if action else shown.request["PATH_INFO"], values


@pytest.mark.parametrize("name", FILES)
def test_run_as_in_the_browser(bob, name):
    client = browser(bob)
    assert (client.post(*second_step(client, name)).status_code, owners()) == (302, ["alice"])


def test_a_delegate_who_is_one_no_longer_does_not_run_it_as_themselves(alice, bob, give_login, site):
    give_login(bob, site)
    step = second_step(client := browser(bob), "w.wdl", reverse("submit-wdl"), "wdl")
    alice.user.delegates.clear()
    assert (list(client.post(*step).context["form"].errors), owners()) == (["owner"], [])


def test_add_wdl_uploads_to_the_account_s_store(swif, alice, bob):
    for name, content in {"a.wdl": WDL, "in.json": '{"main.f": "data"}', "data": "x"}.items():
        Path(name).write_text(content)
    line = "add-wdl w -wdl a.wdl -inputs in.json -upload -user alice"
    assert "may not create workflows for alice" in swif.refusal(line)
    assert bob.try_to(line).code == 0
    alice.run()
    assert (owners(), set(alice.progress().values())) == (["alice"], {"done"})
    assert f"{alice.user.logins.get().results}/uploads/" in json.dumps(Workflow.objects.get().runs.get().inputs)
