"""The list of tasks, uploading one, and a task's own pages."""

import re
from datetime import timedelta
from itertools import combinations

import pygraphviz
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from sites.models import Site
from tests.harness import change
from tests.pages import address, browser, confirm, hidden_fields, links, records, task_page, text
from tests.tasks import document, fan_out, job, load, run, script, statuses, task
from workflows.models import Attempt, Workflow
from workflows.pipelines import tree
from workflows.pipelines.models import Process, Stream, Task
from workflows.pipelines.web import drawing, plots

pytestmark = pytest.mark.once

MARKUP = '<img src=x onerror=alert(1)>"\\N'
NESTED = [
    job("split", fan_out("chunk", 2), creates="chunk"),
    job("merge", after="chunk.crumb.work"),
    script("sorry", "pass", after="merge:FAILED"),
    task(
        "chunk",
        job("split", fan_out("crumb", 1), creates="crumb"),
        task("crumb", job("work", "[[ $PIPELINE_STREAMPATH != 0.1.0 ]]")),
    ),
]


def upload(client, content, url="/tasks/upload/", **fields):
    return client.post(url, {"file": SimpleUploadedFile("mine.xml", content), **fields}, follow=True)


def sent_again(client, response, old="", new=""):
    """As a browser sends the form that came back."""
    form = response.context["form"]
    fields = {name: form[name].value() or "" for name in ("text", "filename", "site")}
    fields["text"] = fields["text"].replace(old, new).replace("\n", "\r\n")
    return client.post("/tasks/upload/", fields, follow=True)


@pytest.mark.slow
def test_the_list_has_the_latest_versions_unless_it_is_asked_for_all(swif, stranger):
    def shown(**query):
        return sorted(map(str, records(browser(stranger).get("/tasks/", query))))

    load(swif, job("a"), version="1.10")
    load(swif, job("a"), version="1.9")
    load(stranger, job("a"), name="Other")
    swif.clock.shift(7200)
    swif.pipeline("createStream T")
    swif.settle()
    assert shown() == ["Other(1.0)", "T(1.10)"]
    assert shown(versions="all", user="owner") == ["T(1.10)", "T(1.9)"]
    assert (shown(q="oth"), shown(hours=1)) == (["Other(1.0)"], ["T(1.10)"])
    latest = Task.objects.get(version="1.10")
    assert (f"/tasks/{latest.id}/streams/?status=SUCCESS", "1 SUCCESS") in links(browser(swif).get("/tasks/"))
    assert "This is not the latest" in text(browser(swif).get(Task.objects.get(version="1.9").get_absolute_url()))


def test_a_refused_file_comes_back_with_its_line_to_be_mended(swif):
    client = browser(swif)
    Site.objects.create(name="other", batch="fake", root="/other")
    written = document("<notation>é</notation>", job("a"), job("b", after="c"))
    content = f'\n<?xml version="1.0" encoding="ISO-8859-1"?>\n{written}'.encode("latin-1")
    refused = upload(client, content, site="other")
    assert re.search(r"Line 5: .*\bc\b", text(refused))
    assert re.search(r'<li class="marked" id="marked">&lt;process name=&quot;b&quot;', refused.text)
    assert not Workflow.objects.exists()
    assert "Loaded T(1.0)." in text(sent_again(client, refused, 'process="c"', 'process="a"'))
    loaded = Task.objects.get()
    assert (loaded.notation, loaded.filename, loaded.workflow.site.name) == ("é", "mine.xml", "other")
    assert client.get(task_page("task.xml")).text == loaded.xml
    assert "is already loaded" in text(upload(client, loaded.xml.encode()))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "Choose a file, or paste its text"),
        ({"text": "a\0b"}, "the file is not text"),
        ({"file": b"\xff\xd8\xff"}, "not valid UTF-8"),
        ({"file": b" " * 2_000_001}, "larger than 2 MB"),
        ({"text": document(job("a")), "site": "nowhere"}, "Select a valid choice"),
    ],
)
def test_what_is_no_task_file_is_refused(swif, fields, said):
    file = {"file": SimpleUploadedFile("a.xml", fields["file"])} if "file" in fields else {}
    assert said in text(browser(swif).post("/tasks/upload/", fields | file))
    assert not Workflow.objects.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.sampled
def test_submit_hands_a_task_file_over(swif, encoding):
    client, content = browser(swif), f'\n<?xml version="1.0"?>\n<!-- <Request> -->\n{document(job("a"))}'
    handed = upload(client, content.encode(encoding), "/submit/")
    assert ("T(1.0) . It is not loaded yet" in text(handed), Workflow.objects.exists()) == (True, False)
    assert "Loaded T(1.0)." in text(sent_again(client, handed))


def test_every_count_leads_to_as_many_rows_and_the_graph_has_their_colours(swif, stranger):
    run(swif, *NESTED)
    client = browser(stranger)
    page = client.get(task_page())
    counts = [(url, int(words)) for url, words in links(page) if "status=" in url and words.isdecimal()]
    assert [number for _, number in counts] == [1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1]
    assert [len(client.get(url).context["ids"]) for url, _ in counts] == [number for _, number in counts]
    for shown in (page, client.get(address("graph/", "T-1.0"))):
        colours = re.findall(r'class="node process (\w+ \w+)"', shown.text)
        assert colours == ["job done", "job bypassed", "script bypassed", "job done", "job problem"]
    assert "work 1 FAILED of 2" in text(client.get(task_page("", "crumb")))


def test_the_graph_nests_subtasks_and_has_only_the_edges_that_the_file_states(swif):
    load(swif, *NESTED, f"<task name='unused' type='x'>{job('node')}{job('edge')}</task>")
    dot = pygraphviz.AGraph(string=browser(swif).get(task_page("graph.dot")).text)
    assert {(*edge, edge.attr["label"] or edge.attr["style"]) for edge in dot.edges()} == {
        ("split", "chunk.split", "dashed"),
        ("chunk.split", "chunk.crumb.work", "dashed"),
        ("chunk.crumb.work", "merge", "SUCCESS"),
        ("merge", "sorry", "FAILED"),
    }
    assert dot.get_subgraph("cluster_chunk").get_subgraph("cluster_chunk.crumb").nodes() == ["chunk.crumb.work"]

    def overlap(a, b):
        return a.x < b.x + b.width and b.x < a.x + a.width and a.y < b.y + b.height and b.y < a.y + a.height

    drawn = drawing.draw(tree.of(Workflow.objects.get()).top)
    assert not any(overlap(*pair) for pair in combinations(drawn.processes, 2))
    inside = {box.node.name: [it.node.name for it in drawn.processes if overlap(box, it)] for box in drawn.subtasks}
    assert inside == {"chunk": ["split", "work"], "crumb": ["work"], "unused": ["node", "edge"]}


def test_a_graph_that_is_too_large_is_left_to_its_subtasks(swif, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_SPAN", 3)
    monkeypatch.setattr(drawing, "CURVED_SPAN", 0)
    load(swif, *NESTED)
    assert ["too large" in text(browser(swif).get(task_page("", name))) for name in ("T", "chunk")] == [True, False]


def test_users_text_stays_text(swif):
    escaped = MARKUP.replace("<", "&lt;")
    parts = job("a", 'pipelineSet items "$items"'), script("b", f"# {MARKUP}", after="a:FAILED")
    run(swif, f"<notation>{escaped}</notation>", *parts, variables={"items": MARKUP}, define=f"items={MARKUP}")
    stream = Stream.objects.get()
    pages = ["/tasks/", task_page(), task_page("xml/"), task_page("streams/"), stream.get_absolute_url()]
    for url in [*pages, *(each.job.get_absolute_url() for each in stream.instances.all())]:
        page = browser(swif).get(url)
        assert (MARKUP in text(page), "<img src=x" in page.text) == (True, False), url
    assert "img" not in browser(swif).get(task_page("graph.dot")).text


def test_a_stream_is_created_from_its_prerequisites_once(swif):
    load(swif, job("a"), needs="RUN:integer NOTE GAIN", variables={"GAIN": 2})
    client, url = browser(swif), task_page("streams/create/")
    fields = hidden_fields(client.get(url)) | {"count": 1, "mode": "DEV", "need-NOTE": 'x,"y"', "arguments": "more=1"}
    assert "This field is required" in text(client.post(url, fields))
    assert "prerequisite RUN must be an integer" in text(client.post(url, fields | {"need-RUN": "many"}))
    assert "is not NAME=VALUE" in text(client.post(url, fields | {"need-RUN": "7", "arguments": "a,b"}))
    answers = [client.post(url, fields | {"need-RUN": "7", "first": 0}) for _ in range(2)]
    stream = Stream.objects.get()
    assert [each.url for each in answers] == [stream.get_absolute_url()] * 2
    assert (stream.mode, stream.arguments) == ("DEV", {"RUN": "7", "NOTE": 'x,"y"', "more": "1"})
    needed = {"need-RUN": "8", "need-NOTE": "n", "mode": "PROD"}
    assert "Stream 0 of T already exists" in text(confirm(client, url, first=0, count=1, **needed))
    assert "Created streams 1 to 3 of T(1.0)." in text(confirm(client, url, count=3, **needed))


def test_throttles_are_shown_set_and_lifted(swif):
    load(swif, *NESTED)
    client, of_process = browser(swif), task_page("throttle/", process="split")
    for url, most in [(of_process, 0), (task_page("throttle/", "chunk"), 7), (task_page("throttle/"), 9)]:
        confirm(client, url, most=most)
    shown = re.findall(r'"Throttle of (\w+): (\d+)"', client.get(task_page()).text)
    assert shown == [("T", "9"), ("split", "0"), ("chunk", "7")]
    swif.pipeline("createStream T")
    swif.settle()
    assert statuses()["split[0]"] == "READY"
    assert "Lifted the throttle of split." in text(confirm(client, of_process, most=""))
    assert not Process.objects.filter(throttle__isnull=False).exists()
    assert client.get(task_page("throttle/", process="nothing")).status_code == 404


def test_a_task_and_its_workflow_lead_to_each_other_until_it_is_deleted(swif):
    load(swif, job("a"))
    client, home, workflow = browser(swif), task_page(), address("", "T-1.0")
    assert (workflow, "T-1.0") in links(client.get(home))
    assert ((home, "T(1.0)") in links(page := client.get(workflow)), "add-job" in text(page)) == (True, False)
    assert "No tasks yet" in text(confirm(client, address("delete/", "T-1.0")))
    assert client.get(home).status_code == 404


def test_plots_are_of_a_sample_and_say_so(swif, monkeypatch):
    run(swif, job("split", fan_out("part", 3), creates="part"), task("part", job("work", "(( PIPELINE_STREAM != 2 ))")))
    for number, node in enumerate(["hequ0042", "hequ0043.example.org", "kiso-[01-02]"]):
        attempt = swif.attempt(f"part.work[0.{number}]")
        start, second = attempt.submitted_at, timedelta(seconds=1)
        change(attempt, nodes=node, cpu_secs=10 * number, started_at=start + 5 * second, ended_at=start + 45 * second)
    client = browser(swif)

    def figures(**query):
        return client.get(task_page("plots.json", **query)).json()

    made = figures(process="part.work")
    assert [(each["name"], sorted(each["x"])) for each in made["busy"]["data"]] == [
        ("SUCCESS", [0, 25]),
        ("not SUCCESS", [50]),
    ]
    assert (made["wall-timeline"]["data"][0]["y"], made["pending"]["data"][1]["x"]) == ([40, 40], [5])
    assert made["families"]["layout"]["yaxis"]["ticktext"] == ["hequ (2)", "kiso (1)"]
    assert made["families"]["data"][0]["x"] == [5, 20]
    assert [len(each["data"][0]["x"]) for each in figures().values()] == [1] * 4
    monkeypatch.setattr(plots, "SAMPLE", 2)
    assert sum(len(each["x"]) for each in figures(process="part.work")["wall"]["data"]) == 2
    assert "the newest 2 of the 3" in text(client.get(task_page("plots/", process="part.work")))


@pytest.mark.parametrize(
    ("process", "advice", "suggested"),
    [
        (job("a", "${nothing}"), "Roll back with that variable as an argument", "rollback"),
        (job("a", site="nowhere"), "an argument that names a site", "rollback"),
        (job("a", settings={"maxCPU": "${n}"}, variables={"n": "${1 / 0}"}), "mends the value", "rollback"),
        (job("a", "pipelineCreateStream other 1"), "that the process asks", "retry"),
        (script("a", "while 1: print 'x' * 100000"), "This limit on scriptlets is fixed", "retry"),
    ],
)
@pytest.mark.sampled
def test_a_pipelines_own_problems_have_their_own_advice(swif, process, advice, suggested):
    run(swif, process)
    page = browser(swif).get(address("problems/", "T-1.0"))
    assert advice in text(page), Attempt.objects.get().details
    assert re.findall(r'value="(\w+)"[^>]* class="primary"', page.text) == [suggested]
    assert advice in swif("problems T").out
