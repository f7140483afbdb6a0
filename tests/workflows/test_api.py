import pytest
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from swifsite.accounts.models import Token, User
from workflows.models import Workflow


def add_many(swif, count, **more):
    jobs = [{"command": "true", "tags": [{"name": "n", "value": n % 3}], **more} for n in range(count)]
    swif.server.post("jobs/", workflow="w", create_workflow=True, jobs=jobs)
    return Workflow.objects.get().id


def test_a_token_is_needed_and_is_stored_only_as_a_digest(swif):
    for token, status in [("", 401), ("wrong", 401), (Token.objects.get().digest, 401), (swif.server.token, 200)]:
        assert Client().get("/api/v1/workflows/", headers={"Authorization": f"Token {token}"}).status_code == status
    User.objects.update(is_active=False)
    assert "token is not valid" in swif.refusal("list")


@pytest.mark.parametrize(
    "line",
    [
        "status -jobs",
        "show-job -name a",
        "diagnose",
        "run",
        "pause",
        "cancel",
        "cancel -delete",
        "retry-jobs",
        "abandon-jobs a",
        "bless-jobs",
        "cancel-jobs -all",
        "status -transfers",
        "status -storage",
        "export",
        "problems",
        "usage",
        "history",
        "logs -name a",
        "add-rule -problems",
        "list-rules",
        "notify -when done",
    ],
)
@pytest.mark.once
def test_others_see_the_counts_and_nothing_more(swif, stranger, line):
    swif.add("a")
    assert stranger("status w -user owner").pairs["jobs"] == "1"
    assert "stranger may not" in stranger.refusal(f"{line} -workflow w -user owner")


def test_others_cannot_reach_jobs_attempts_or_logs_by_id(swif, stranger):
    job_id = swif.add("a", command="echo secret")
    swif.run()
    attempt = swif.attempt("a")
    for path in (f"jobs/{job_id}/", f"attempts/{attempt.id}/log/", f"events/?workflow={attempt.workflow_id}"):
        assert swif.server.client.get(f"/api/v1/{path}").status_code == 200
        assert stranger.server.client.get(f"/api/v1/{path}").status_code == 403
    assert swif.server.get(f"attempts/{attempt.id}/log/", bytes=4)["text"] == "ret\n"


def test_an_administrator_may_act_but_not_redirect_what_runs_as_another(swif, stranger):
    stranger.add("a")
    assert "may not change what runs" in swif.refusal("modify-jobs w -user stranger -stdout /tmp/x a")
    assert swif("abandon-jobs w -user stranger a").out.startswith("Abandoned 1")


def test_paging_and_filters(swif):
    workflow = add_many(swif, 1100)
    assert [job["name"] for job in swif.server.pages("jobs/", workflow=workflow)] == [f"w-{n}" for n in range(1, 1101)]
    assert len(list(swif.server.pages("jobs/", workflow=workflow, tag="n=2", state="pending"))) == 366
    assert swif.server.client.get(f"/api/v1/jobs/?workflow={workflow}&stat=done").json() == {
        "detail": "unknown filter 'stat'"
    }


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("abandon-jobs", '{"name": ["a"]}', 400, "unknown key 'name'"),
        ("abandon-jobs", '{"ids": ["x"]}', 400, "ids: "),
        ("abandon-jobs", "[1]", 400, "Expected a dictionary"),
        ("modify-jobs", '{"ram_bytes": {"operation": "mult", "value": "nan"}}', 400, "ram_bytes: "),
        ("sprint", "{}", 404, "no route"),
        ("run", "{", 400, "JSON parse error"),
        ("run", "[" * 100_000, 400, "nested too deeply"),
        ("run", " " * 20_000_001, 413, "larger than 20 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_one_line(swif, path, body, status, cause):
    response = swif.server.client.post(f"/api/v1/workflows/{add_many(swif, 1)}/{path}/", body, "application/json")
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)


def test_queries_do_not_grow_with_the_rows(swif, cluster):
    def queries_for(jobs):
        add_many(swif, jobs, inputs=[], outputs=[])
        swif("run w")
        with CaptureQueriesContext(connection) as queries:
            for loop in ("analysis", "dispatch", "polling", "reap", "reap"):
                swif.step(loop)
                swif.clock.shift(1)
            swif("status w -summary -jobs")
        assert set(swif.progress().values()) == {"done"}
        return len(queries)

    queries_for(1)
    # A few answers are kept for some seconds.
    assert queries_for(60) == pytest.approx(queries_for(3), abs=5)


def test_the_openapi_description_is_valid_and_complete(db, tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")
    assert "/api/v1/workflows/{id}/bless-jobs/" in (tmp_path / "schema.yaml").read_text()


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", "--check", "--dry-run")
