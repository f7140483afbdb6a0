import json
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.pages import browser, text
from workflows.models import Input, Job, Workflow

FILE = {
    "name": "w",
    "jobs": [{"name": "é", "command": ["echo hello"], "inputs": [{"local": "in", "remote": "/data/in"}]}],
}
JSUB = "PROJECT: hall\nTRACK: debug\nJOBNAME: replay\nCOMMAND: echo hello\nMAIL: me@example.org\n"


def upload(client, content, name="file.json", **fields):
    content = content if isinstance(content, bytes) else json.dumps(content, ensure_ascii=False).encode()
    return client.post("/submit/", {"file": SimpleUploadedFile(name, content), **fields}, follow=True)


def create(client, preview, **fields):
    return client.post(preview.request["PATH_INFO"], fields, follow=True)


def test_nothing_exists_until_it_is_created_and_a_taken_name_can_be_changed(swif):
    swif("create w")
    preview = upload(client := browser(swif), FILE)
    assert "1 , in 1 phase" in text(preview)
    assert "echo hello in: file:/data/in" in text(preview)
    assert "There is a workflow of this name already" in text(preview)
    assert swif.progress() == {}
    assert "A workflow named w already exists" in text(create(client, preview, name="w"))
    for _ in range(2):
        assert "second suspended" in text(create(client, preview, name="second"))
    assert swif.progress() == {"é": "pending"}


@pytest.mark.parametrize("saved", [lambda file: file, lambda file: b"\xef\xbb\xbf\r\n" + file.replace(b"\n", b"\r\n")])
@pytest.mark.parametrize(("content", "job"), [(json.dumps(FILE, indent=1), "é"), (JSUB, "replay")])
@pytest.mark.once
def test_each_kind_of_file_is_read_however_it_was_saved(swif, saved, content, job):
    preview = upload(client := browser(swif), saved(content.encode()), "w.txt")
    assert preview.context["form"]["name"].value() == "w"
    create(client, preview, name="w", run="on")
    assert (Job.objects.get().name, Workflow.objects.get().suspended) == (job, False)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "The submitted file is empty"),
        (b'{"name": "w",\n "jobs": [}', "not valid JSON in UTF-8: line 2"),
        (b"[]", "must hold one object"),
        (json.dumps(FILE).encode("utf-16"), "save it as UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0", "file.json: "),
        ({"name": "w", "site": "moon"}, "unknown site moon"),
        ({"name": "w", "jobs": [{"name": "a", "command": "x", "antecedents": ["a"]}]}, "dependency cycle"),
    ],
)
@pytest.mark.once
def test_a_bad_file_is_named_and_leaves_nothing(swif, content, said):
    assert said in text(upload(browser(swif), content))
    swif.settle()
    assert not Workflow.objects.exists()


def test_relative_paths_start_in_the_directory_that_is_given(swif):
    relative = {"name": "w", "jobs": [{"command": "x", "inputs": [{"local": "in", "remote": "in.dat"}]}]}
    assert "absolute" in text(upload(browser(swif), relative))
    upload(browser(swif), relative, directory="/data")
    assert Input.objects.get().remote == "file:/data/in.dat"


def test_an_upload_that_is_left_alone_is_discarded(swif, clock):
    preview = upload(client := browser(swif), FILE)
    clock.shift(timedelta(minutes=61))
    swif.settle()
    assert (create(client, preview, name="w").status_code, Workflow.objects.exists()) == (404, False)


def test_a_delegate_submits_as_the_account_and_nobody_else_does(swif, stranger):
    refused = upload(browser(stranger), FILE, owner="owner")
    assert (list(refused.context["form"].errors), Workflow.objects.exists()) == (["owner"], False)
    swif.user.delegates.add(stranger.user)
    create(client := browser(stranger), upload(client, FILE, owner="owner"), name="w")
    assert Workflow.objects.listed().get().owner == swif.user
