"""How large a request may be. tests/e2e/test_serving.py sends such requests to a real server."""

from io import BytesIO

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from tests import wdls
from tests.pages import browser

pytestmark = pytest.mark.once


class Unread:
    def read(self, size):
        pytest.fail("the body was read")

    readline = read


def announce(client, path, size):
    meta = {"CONTENT_LENGTH": str(size), "CONTENT_TYPE": "multipart/form-data; boundary=b", "wsgi.input": Unread()}
    client.cookies["csrftoken"] = "a" * 32
    return client.generic("POST", path, **meta)


def in_chunks(client, path, content):
    meta = {"HTTP_TRANSFER_ENCODING": "chunked", "CONTENT_TYPE": "application/json", "wsgi.input": BytesIO(content)}
    return client.generic("POST", path, **meta)


def test_too_large_a_body_is_refused_unread(swif):
    signed_in, anonymous = browser(swif, enforce_csrf_checks=True), Client(enforce_csrf_checks=True)
    for client, path, limit, words in [
        (swif.server.client, "/api/v1/workflows/", 20 * 10**6, "20 MB"),
        (swif.server.client, "/api/v1/uploads/pieces/", 20 * 10**6, "20 MB"),
        (swif.server.client, "/api/v1/tasks/", 2 * 10**6, "2 MB"),
        (swif.server.client, "/api/v1/jobs/jsub/", 50 * 10**6, "50 MB"),
        (swif.server.client, "/api/v1/workflows/import/", 40 * 10**9, "40 GB"),
        (signed_in, "/submit/", 4 * 10**9, "4 GB"),
        (signed_in, "/profile/", 20 * 10**6, "20 MB"),
        (signed_in, "/admin/sites/site/add/", 20 * 10**6, "20 MB"),
        (anonymous, "/submit/", 20 * 10**6, "20 MB, which is the limit until you sign in"),
        (anonymous, "/sign-in/", 100_000, "100 kB"),
        (anonymous, "/api/v1/tokens/", 100_000, "100 kB"),
    ]:
        response = announce(client, path, limit + 1)
        assert (response.status_code, f"he request is larger than {words}" in response.text) == (413, True), path
        assert ("json" in response["Content-Type"]) == path.startswith("/api/")


def test_a_body_in_chunks_is_not_taken_for_an_empty_one(swif):
    swif.add("a", command="false")
    swif.add("b", command="false")
    swif.run()
    path = f"/api/v1/workflows/{swif.summary()['workflow_id']}/abandon-jobs/"
    assert in_chunks(swif.server.client, path, b'{"names": ["a"]}').status_code == 200
    assert swif.progress() == {"a": "abandoned", "b": "SLURM_FAILED"}


def test_a_body_in_chunks_has_a_limit(swif, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    content = b'{"name": "w", "jobs": []}'
    assert in_chunks(swif.server.client, "/api/v1/workflows/import/", content.ljust(1001)).json() == {
        "detail": "the request is larger than 1 kB, which is the limit without a Content-Length"
    }
    assert in_chunks(swif.server.client, "/api/v1/workflows/import/", content.ljust(1000)).status_code == 201


def test_forms_have_limits_on_their_fields_and_files(swif):
    client = browser(swif)

    def run_with(imports):
        main = SimpleUploadedFile("main.wdl", wdls.document(wdls.workflow("")).encode())
        return {"wdl": main, "imports": [SimpleUploadedFile(f"{n}.wdl", b"") for n in range(imports)]}

    assert client.post("/submit/wdl/", run_with(499)).context["sources"].main == "main.wdl"
    for response, words in [
        (client.post("/submit/wdl/", run_with(501)), "more than 501 files"),
        (client.post("/submit/", {"directory": " " * (20 * 10**6 + 1)}), "fields are larger than 20 MB"),
        (client.post("/profile/", {"form": ["token"] * 1001}), "more than 1000 fields"),
        (swif.server.client.get("/api/v1/workflows/?" + "a&" * 1001), "more than 1000 fields"),
    ]:
        assert (response.status_code, words in response.text) == (413, True), words


def test_a_host_name_that_is_not_allowed_is_explained(client):
    response = client.get("/", headers={"Host": "other.example.org"})
    assert (response.status_code, "SWIF_ALLOWED_HOSTS" in response.text) == (400, True)
