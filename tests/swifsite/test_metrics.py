import re
from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from swifsite.accounts.models import Token
from swifsite.control import metrics
from workflows.models import Workflow


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").content.decode())
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_jobs_queues_holds_and_lag(swif, cluster, clock, client):
    swif.add("failed", command="false")
    swif.run()
    cluster.auto_run, cluster.down = False, True
    swif.add("queued")
    swif.settle()
    clock.shift(70)
    swif.step("polling")
    release = swif.hold()
    swif.add("ready")
    swif.settle()
    found = scrape(client)
    jobs = {key[1]: value for key, value in found.items() if key[0] == "swif_jobs" and value}
    assert jobs == {"problem": 1, "queued": 1, "preparing": 1}
    assert found["swif_problems", "SLURM_FAILED"] == found["swif_queue_depth", "attempts_to_submit"] == 1
    assert (found["swif_logins_held", "polling", "farm"], found["swif_logins_held", "reap", "farm"]) == (1, 0)
    assert (found["swif_site_held", "farm"], found["swif_loop_lag_seconds", "dispatch", "farm"]) == (1, 0)

    release()
    clock.shift(100)
    Workflow.objects.update(archived=True)
    found = scrape(client)
    assert (found["swif_site_held", "farm"], found["swif_jobs", "problem"], found["swif_worker_clusters",]) == (0, 0, 0)
    assert 100 <= found["swif_loop_lag_seconds", "dispatch", "farm"] < 130
    assert found["swif_queue_depth", "passes_due"] > 0


def test_a_scrape_reads_no_history(swif, client):
    with CaptureQueriesContext(connection) as queries:
        scrape(client)
    statements = [each["sql"] for each in queries]
    assert len(statements) == 11
    assert not [sql for sql in statements if re.search(r"\bworkflows_(job|event)\b", sql)]
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            steps = [row[-1] for sql in statements for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall()]
        scanned = {step.split()[1] for step in steps if step.startswith("SCAN")}
        assert scanned <= {"sites_lease", "sites_site", "sites_sitehold", "django_q_ormq", "control_cluster"}


def test_without_a_database_a_scrape_fails_plainly(db, client, monkeypatch):
    def gone():
        raise OperationalError("gone away")

    monkeypatch.setattr(metrics, "queue_depths", gone)
    assert client.get("/metrics").status_code == 503


PROVED = {"HTTP_X_PROXY_SECRET": "s3cret"}


@pytest.mark.once
def test_who_may_scrape(owner, client, settings):
    def status(**meta):
        return client.get("/metrics", **meta).status_code

    settings.SWIF_TRUSTED_PROXIES, settings.SWIF_PROXY_SECRET = [ip_network("127.0.0.1")], "s3cret"
    settings.ALLOWED_HOSTS = ["*"]
    afar, proxied = {"REMOTE_ADDR": "192.0.2.1"}, {"HTTP_X_FORWARDED_FOR": "192.0.2.1"}
    strangers = [
        *(afar, proxied, proxied | PROVED, afar | {"HTTP_X_FORWARDED_FOR": "127.0.0.1"}),
        *({"HTTP_X_FORWARDED_FOR": "127.0.0.1"}, {"HTTP_FORWARDED": "for=192.0.2.1"}, {"HTTP_X_REAL_IP": "192.0.2.1"}),
        *({"SERVER_PROTOCOL": "HTTP/1.0"}, {"HTTP_HOST": "swif.example.org"}),
    ]
    assert {status(), status(REMOTE_ADDR="::1", HTTP_HOST="[::1]:8000"), status(HTTP_HOST="localhost:8000")} == {200}
    assert {status(**meta) for meta in strangers} == {403}

    good, expired = Token.issue(owner, "good"), Token.issue(owner, "old", timezone.now() - timedelta(seconds=1))
    offered = [f"Token {good}", f"Bearer {good}", f"Token {expired}", "Token", "Bearer wrong"]
    assert [status(**afar, HTTP_AUTHORIZATION=each) for each in offered] == [200, 200, 403, 403, 403]

    settings.SWIF_METRICS_FROM = [ip_network("192.0.2.0/24"), ip_network("127.0.0.1")]
    assert [status(**meta) for meta in (afar, proxied | PROVED, proxied, {"REMOTE_ADDR": "::2"})] == [
        200,
        200,
        403,
        403,
    ]
    settings.SWIF_METRICS_FROM = [ip_network("0.0.0.0/0")]
    assert {status(**meta) for meta in strangers} == {200}
