import re

from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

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
        assert scanned <= {"sites_lease", "sites_site", "sites_hold", "django_q_ormq", "control_cluster"}


def test_without_a_database_a_scrape_fails_plainly(db, client, monkeypatch):
    def gone():
        raise OperationalError("gone away")

    monkeypatch.setattr(metrics, "queue_depths", gone)
    assert client.get("/metrics").status_code == 503
