from itertools import combinations

from tests.pages import address, browser, links, listed, text
from workflows.models import Workflow
from workflows.reports import graph


def edges(found):
    return {(found.nodes[first].label, found.nodes[second].label) for first, second in found.antecedents}


def analysis(swif, runs):
    jobs = [{"name": f"recon-{run}"} for run in range(runs)]
    jobs += [{"name": f"skim-{run}", "antecedents": [f"recon-{run}"]} for run in range(runs)]
    swif.load([*jobs, {"name": "merge", "phase": 1}])
    return Workflow.objects.get()


def test_a_small_graph_has_each_job_and_a_large_one_is_folded_by_name(swif):
    workflow = analysis(swif, 2)
    assert edges(graph.by_job(workflow)) == {("recon-0", "skim-0"), ("recon-1", "skim-1")}
    assert browser(swif).get(address("graph/")).context["fold"] == "job"
    swif("cancel w -delete")
    swif.settle()

    workflow = analysis(swif, 100)
    assert (graph.by_job(workflow), edges(graph.by_name(workflow))) == (None, {("recon-*", "skim-*")})
    page = (client := browser(swif)).get(address("graph/"))
    assert [box.label for box in page.context["drawing"].boxes] == ["recon-*", "skim-*", "merge", "phase 1"]
    [skims] = [url for url, words in links(page) if words == "skim-* 0 of 100 done"]
    assert listed(client.get(f"{skims}&per_page=200")) == [f"skim-{run}" for run in range(100)]
    assert "too large to read" in text(client.get(address("graph/", fold="job")))


def test_names_that_do_not_fold_give_way_to_phases_and_many_phases_to_ranges(swif):
    swif.load(
        [
            {"name": "".join(letters), "phase": phase}
            for phase, letters in enumerate(combinations("abcdefghijklmnopq", 2))
        ]
    )
    page = browser(swif).get(address("graph/"))
    labels = [box.label for box in page.context["drawing"].boxes]
    assert (page.context["fold"], len(labels), labels[0], labels[-1]) == (
        "phase",
        23,
        "phases 0 to 5",
        "phases 132 to 135",
    )


def test_boxes_follow_what_they_wait_for_and_do_not_overlap(swif):
    analysis(swif, 3)
    boxes = {box.label: box for box in browser(swif).get(address("graph/")).context["drawing"].boxes}
    assert boxes["recon-1"].x < boxes["skim-1"].x < boxes["phase 1"].x < boxes["merge"].x
    for one, other in combinations(boxes.values(), 2):
        assert one.x + one.width <= other.x or other.x + other.width <= one.x or abs(one.y - other.y) >= one.height


def test_a_chain_folds_into_a_loop(swif):
    swif.load([{"name": f"step-{n}", "antecedents": [f"step-{n - 1}"] * (n > 0)} for n in range(40)])
    drawing = browser(swif).get(address("graph/")).context["drawing"]
    assert (len(drawing.boxes), len(drawing.arrows)) == (1, 1)


def test_names_of_one_kind_in_two_phases_make_no_loop(swif):
    swif.load([{"name": "pass-0"}, {"name": "pass-1", "phase": 1, "antecedents": ["pass-0"]}])
    assert graph.by_name(Workflow.objects.get()).antecedents == {(0, 1)}
