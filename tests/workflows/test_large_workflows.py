"""What keeps a workflow of a million jobs quick, shown on a few."""

import gc
import weakref
from base64 import b64encode
from collections import Counter
from functools import partial
from itertools import product

import pytest
from django.db import connection
from django.db.models import Q
from django.test.utils import CaptureQueriesContext

from sites.db.chunks import all_ids
from sites.db.planner import in_id_order
from swifsite.client import NotFound
from tests.benchmarks import million_routes
from tests.benchmarks.million_fill import fill
from tests.harness import check_books
from tests.pages import address, browser, hidden_fields, links, listed, text
from transfers.models import Transfer
from workflows.api.views.attempts import EventSerializer
from workflows.api.views.jobs import JobSerializer, JobViewSet
from workflows.api.views.transfers import TransferSerializer
from workflows.models import Attempt, Job, JobCount
from workflows.reports import diagnosis, problems
from workflows.selection import criteria, job_ids
from workflows.web.tables import job_lists, job_order, paging
from workflows.web.views.workflow import summary as workflow_views


@pytest.fixture
def big(swif):
    return fill("w", done=40, problems=10, pending=14, phases=4)


def make_it_large(monkeypatch):
    for module, name, value in [
        *((job_lists, name, 8) for name in ("FEW", "MAX_SORTED", "MANY_JOBS")),
        *((criteria, name, 3) for name in ("FEW_MATCHES", "FEW_WITH_CAUSE")),
        (problems, "SAMPLED", 4),
        (diagnosis, "PROBLEMS_READ", 4),
        (workflow_views, "MANY_JOBS", 8),
    ]:
        monkeypatch.setattr(module, name, value)


def test_the_benchmarks_workflow_is_one_that_the_engine_could_have_made(swif):
    fill("w", done=20, problems=5, pending=7, phases=2)
    check_books()
    assert Counter(swif.progress().values()) == {"done": 20, "SLURM_FAILED": 5, "pending": 7}
    assert swif.job("fit_31")["tags"] == {"run": "0", "kind": "1"}


def test_a_large_list_shows_what_a_small_one_would(swif, big, monkeypatch):
    client = browser(swif)
    queries = [
        *("page=2", "page=12", "page=13", "sort=-name&page=11", "sort=phase&page=9", "sort=-state", "sort=-site"),
        *("state=unfinished&page=2", "state=problem&sort=-id", "from_phase=3", "q=_1&page=2", "kind=fit_*&page=3"),
        *("tag=kind%3D1&page=2", "tag=run&state=pending", "cause=00000001", "state=problem&phase=0&sort=-memory"),
        *("node=node7", "blocked=no&page=2", "page=last", "sort=-name&page=last"),
    ]

    def shown():
        return {query: listed(client.get(address(f"jobs/?per_page=5&{query}"))) for query in queries}

    def reports():
        return [(each["jobs"], each["reason"]) for each in swif.server.diagnose(big_one)], swif("problems w").out

    big_one = swif.server.workflow("w")
    small, said = shown(), reports()
    make_it_large(monkeypatch)
    assert (shown(), reports(), all(small.values())) == (small, said, True)


def test_everyones_large_list_shows_what_a_small_one_would(swif, big, monkeypatch):
    fill("deleted", done=6)
    fill("later", done=3, pending=2)
    swif("cancel deleted -delete")
    client = browser(swif)

    def shown():
        return [listed(client.get(f"/jobs/?per_page=5&{query}")) for query in ("", "page=13", "sort=-id&page=2")]

    small = shown()
    make_it_large(monkeypatch)
    assert (shown(), [len(page) for page in small]) == (small, [5, 5, 5])
    latest = [f"fit_{n}" for n in (*range(3), *range(45, 50))]
    assert listed(client.get("/jobs/?sort=name")) == latest


def follow(client, path, query, way):
    """Yields the page at that address, and then each that the button of that name leads to."""
    while query:
        yield (page := client.get(path + query))
        query = next((url for url, words in links(page) if words == way), None)


@pytest.mark.parametrize(
    "query",
    [
        *("state=unfinished", "sort=-id&from_phase=1", "sort=-name", "sort=phase&state=done", "sort=-state"),
        *("sort=name&q=_1", "sort=-phase&tag=kind%3D1", "sort=state&state=problem"),
    ],
)
def test_a_large_list_is_paged_by_key_both_ways(swif, big, monkeypatch, query):
    client, path = browser(swif), address("jobs/")
    Job.objects.filter(name__in=["fit_10", "fit_11", "fit_12"]).update(sort_name="fit_211")
    everything = listed(client.get(f"{path}?per_page=100&{query}"))
    make_it_large(monkeypatch)
    size = len(everything) // 3 - 1
    pages = list(follow(client, path, f"?per_page={size}&{query}", "Next"))
    assert [name for page in pages for name in listed(page)] == everything
    assert all(".after." in page.wsgi_request.GET["page"] for page in pages[1:])
    back = list(follow(client, path, next(url for url, words in links(pages[0]) if words == "Last"), "Previous"))
    assert list(dict.fromkeys(name for page in back[::-1] for name in listed(page))) == everything
    assert "Page 1 " in text(back[-1])


def test_each_way_to_read_a_large_list_gives_the_same_jobs(swif, big, monkeypatch):
    fill("other", done=3, problems=2, pending=4, phases=9)
    counts = JobCount.objects.all()
    for parts, cost in ((30, 0), (30, 1000), (1, 2)):
        monkeypatch.setattr(job_order, "MAX_PARTS", parts)
        monkeypatch.setattr(job_order, "QUERY_COST", cost)
        monkeypatch.setattr(job_order, "MAX_MERGED", cost)
        for condition, field in product([Q(), Q(progress="problem", phase__gt=0)], ["id", "phase", "progress"]):
            jobs = Job.objects.filter(condition)
            keys = list(map(paging.Key._make, jobs.order_by(field, "id").values_list(field, "id")))
            read = partial(job_order.Matches(jobs, counts, counts.filter(condition)).read, field)
            assert read(paging.Span(9, skip=len(keys) - 7)) == keys[-7:]
            assert read(paging.Span(40, backwards=True, skip=3)) == keys[::-1][3:43]
            assert read(paging.Span(20, after=keys[2])) == keys[3:23]


def test_a_few_jobs_are_in_order_of_name_whether_they_are_near_or_far(swif, big, monkeypatch):
    few, counts = Q(progress="problem", phase__lt=2), big.job_counts.all()
    keys = list(map(paging.Key._make, big.jobs.filter(few).order_by("sort_name").values_list("sort_name", "id")))
    few &= Q(phase=1)
    read = partial(job_order.Matches(big.jobs.filter(few), counts, counts.filter(few)).read, "sort_name")
    for walked in (2, 30, 100):
        monkeypatch.setattr(job_order, "WALKED", walked)
        assert read(paging.Span(2, after=keys[0])) == keys[4:6]
        assert read(paging.Span(2, backwards=True)) == keys[:-3:-1]


@pytest.mark.once
def test_a_page_by_key_costs_the_same_anywhere(swif, monkeypatch):
    if connection.vendor != "sqlite":
        pytest.skip("it counts SQLite's steps")
    fill("w", done=5000, problems=500, pending=500, phases=3, bare=True)
    make_it_large(monkeypatch)
    client, steps = browser(swif), []

    def cost(query):
        steps.clear()
        connection.connection.set_progress_handler(lambda: steps.append(1), 100)
        page = client.get(address(f"jobs/?per_page=5&{query}"))
        connection.connection.set_progress_handler(None, 0)
        return 100 * len(steps), page.context["table"].page

    for query in ("sort=-name", "sort=state", "sort=-phase&state=done", "state=pending"):
        middle = cost(f"{query}&page={50 if 'pending' in query else 400}")[1]
        for page in (middle.next_page_number, middle.previous_page_number, "last"):
            assert cost(f"{query}&page={page}")[0] < 4000, (query, page)


def test_a_page_whose_key_is_of_no_use_is_still_shown(swif, big, monkeypatch):
    make_it_large(monkeypatch)
    client, names = browser(swif), [f"fit_{n}" for n in range(64)]
    for page, expected in {
        "2.after.5.x": names[5:10],
        f"2.after.{10**17}.9": names[60:],
        "9.before.0.-1": names[:5],
    }.items():
        assert listed(client.get(address("jobs/", per_page=5, sort="phase", page=page))) == expected


def test_what_a_large_list_leaves_out_it_says_and_offers(swif, big, monkeypatch):
    client = browser(swif)
    everyone = listed(client.get(address("jobs/?sort=-memory")))
    make_it_large(monkeypatch)

    def offered(tab, says, link):
        page = client.get(address(tab))
        assert says in text(page)
        return client.get(address(tab.partition("?")[0]) + next(url for url, words in links(page) if link in words))

    assert listed(offered("jobs/?sort=-memory", "Only 8 are sorted", "Sort them all")) == everyone
    assert " 21 jobs" in text(offered("jobs/?tag=kind%3D1", "Over 8 jobs", "Count them"))
    assert (
        "Problems" in text(offered("tags/", "kind Jobs 0 22 1 21 2 21", "Count them by state")).partition("By tag")[2]
    )


def test_a_question_counts_stretches_of_jobs_and_its_answer_reaches_just_those(swif, big, monkeypatch):
    monkeypatch.setattr(job_ids, "STRETCH", 3)
    pending = job_ids.read(big.jobs.all(), big.job_counts.filter(progress="pending"))
    assert (pending.singles, list(pending)) == ([], list(all_ids(big.jobs.order_by("id")))[50:])
    swif("abandon-jobs w fit_58")
    unfinished = job_ids.read(big.jobs.all(), big.job_counts.filter(progress__in=["pending", "problem"]))
    assert list(unfinished) == list(all_ids(big.jobs.filter(state__in=["pending", "attempting"]).order_by("id")))
    assert [len(each) for each in unfinished.ranges] == [3]
    client, url = browser(swif), address("act/", matching="yes", action="abandon")
    asked = client.get(url)
    assert ("Abandon 23 jobs?" in text(asked), asked.context["passed_over"]) == (True, 41)
    swif.add("late")
    assert "Abandoned 23 jobs." in text(client.post(url, hidden_fields(asked), follow=True))
    assert list(big.jobs.exclude(state__in=["done", "abandoned"]).values_list("name", flat=True)) == ["late"]


def test_the_history_is_searched_a_stretch_at_a_time(swif, big, monkeypatch):
    monkeypatch.setattr(paging, "MAX_SEARCHED", 100)
    client, query, found, pages = browser(swif), "?to=problem&per_page=6", [], 0
    while query:
        page = client.get(address("history/") + query)
        found, pages = found + page.context["ids"], pages + 1
        query = next((url for url, words in links(page) if words == "Next"), None)
    assert found == list(big.events.filter(new_state="problem").order_by("-id").values_list("id", flat=True))
    assert (len(found), pages) == (10, 5)
    pages = list(follow(client, address("history/"), "?to=problem&per_page=6&page=last", "Previous"))
    assert [id for page in pages[::-1] for id in page.context["ids"]] == found
    assert "none of these matches" in text(client.get(address("history/?by=people")))
    assert "created" in text(client.get(address("history/?by=people&whole=yes")))


def test_the_list_of_jobs_is_as_the_serializer_has_it_in_as_many_queries_for_any_size(swif, big):
    swif("retry-jobs w fit_0")
    swif.add("odd", "-antecedent fit_1 -condition /x -output match:*.a /out -tag t 1 -tag t 2 -ram 1GB")
    Attempt.objects.filter(job__name="fit_1").update(stdout_path="/logs/%j")
    counts = []
    for size in (2, 100):
        with CaptureQueriesContext(connection) as queries:
            rows = swif.server.get("jobs/", workflow=big.id, page_size=size)["results"]
        counts.append(len(queries))
    assert (rows, counts[0]) == (JobSerializer(big.jobs.order_by("id"), many=True).data, counts[1])
    assert list(swif.server.jobs("w")) == rows
    problems = [row for row in rows if row["problem"]]
    assert list(swif.server.jobs("w", progress="problem", page_size=4)) == problems


def test_events_and_transfers_are_as_their_serializers_have_them(swif, big):
    events = EventSerializer(big.events.order_by("id"), many=True).data
    assert list(swif.server.events("w")) == swif.server.get("events/", workflow=big.id, page_size=1000)["results"]
    assert list(swif.server.events("w")) == events
    transfers = Transfer.objects.order_by("attempt_id", "id").values()
    jobs = {each.id: {"job": each.job_id, "job_name": each.job.name} for each in big.attempts.all()}
    expected = TransferSerializer([row | jobs[row["attempt_id"]] for row in transfers], many=True).data
    assert list(swif.server.transfers("w")) == expected


def test_jobs_of_several_states_are_paged_both_ways(swif, big):
    def walk(page, way):
        while page[way]:
            page = swif.server.get(page[way].partition("/api/v1/")[2])
            yield page

    first = swif.server.get(f"workflows/{big.id}/waiting/", page_size=7)
    pages = [first, *walk(first, "next")]
    unfinished = big.jobs.exclude(state="done").order_by("id")
    assert [row["id"] for page in pages for row in page["results"]] == list(all_ids(unfinished))
    assert [page["results"] for page in walk(pages[-1], "previous")] == [page["results"] for page in pages[-2::-1]]
    last = swif.server.get(first["last"].partition("/api/v1/")[2])
    assert ([row["id"] for row in last["results"]], last["next"]) == (list(all_ids(unfinished))[-7:], None)
    with pytest.raises(NotFound, match="cursor"):
        swif.server.get("jobs/", workflow=big.id, cursor=b64encode(b"p=x").decode())


def test_the_trends_read_only_new_events(swif):
    def rows_read():
        with connection.cursor() as cursor:
            cursor.execute("SHOW SESSION STATUS WHERE Variable_name IN ('Handler_read_next', 'Handler_icp_attempts')")
            return sum(int(count) for _, count in cursor.fetchall())

    if connection.vendor != "mysql":
        pytest.skip("test_scale.py counts SQLite's steps")
    fill("w", done=2000)
    for _ in range(3):
        swif.step("trends")
    swif.server.add_jobs("w", [{"command": "true"}] * 500)
    swif("abandon-jobs w -all")
    before = rows_read()
    swif.step("trends")
    assert 500 <= rows_read() - before < 3000


def test_a_page_in_order_is_never_sorted(big):
    for rows in (big.jobs.all(), big.jobs.filter(progress="done"), big.jobs.filter(phase=1), big.attempts, big.events):
        plan = in_id_order(rows.all()).reverse().values("id")[:5].explain()
        assert ("filesort" in plan, "TEMP B-TREE" in plan) == (False, False), plan
    assert "FORCE" not in str(in_id_order(Job.objects.filter(workflow=big, progress__in=["queued", "running"])).query)


@pytest.mark.slow
def test_every_route_that_the_benchmark_times_answers(swif, big, monkeypatch):
    make_it_large(monkeypatch)
    client, kinds = browser(swif), million_routes.of(big.id, big.jobs.earliest("id").id, 64, "farm")
    assert {client.get(route).status_code for routes in kinds.values() for route in routes} == {200}


def test_a_page_of_jobs_is_freed_without_the_collector(swif, big, rf):
    request = rf.get("/", {"workflow": big.id}, headers={"Authorization": f"Token {swif.server.token}"})
    gc.disable()
    try:
        response = JobViewSet.as_view({"get": "list"})(request).render()
        assert len(response.data["results"]) == 64
        kept = weakref.ref(response)
        del response
        assert kept() is None
    finally:
        gc.enable()
