"""A rollback's new arguments, against substreams' own values and settings that were modified."""

import pytest

from tests.tasks import job, log, run, statuses, task
from workflows.models import Event, SiteJob
from workflows.pipelines.launch import modified
from workflows.pipelines.models import Stream


def test_a_new_argument_reaches_the_failed_substreams_that_have_their_own(swif):
    split = job("split", "pipelineCreateStream sub 0 N=1; pipelineCreateStream sub 1 N=0,KEPT=k", creates="sub")
    leaf = task("leaf", job("work", "echo $N $KEPT $MORE; (( N ))"), job("own", variables={"MORE": "mine"}))
    run(swif, split, task("sub", job("fan", "pipelineCreateStream leaf 0", creates="leaf"), leaf))
    assert (
        "sub[0.1] takes the new N in place of its own"
        in swif.pipeline("rollbackStream T[0] --minimum -D N=5 --dry-run").out
    )
    swif.pipeline("rollbackStream T[0] --minimum -D N=5,MORE=m")
    swif.settle()
    assert (log("leaf.work[0.1.0]"), set(statuses().values())) == ("5 k m\n", {"SUCCESS"})
    assert dict(Stream.objects.values_list("path", "arguments")) == {
        **{"0": {"N": "5", "MORE": "m"}, "0.0": {"N": "1"}, "0.1": {"N": "5", "KEPT": "k"}},
        **{"0.0.0": {}, "0.1.0": {}},
    }
    assert "sub[0.0] is created anew, and keeps any N" in swif.pipeline("rollbackStream T[0] -D N=6 --dry-run").out
    swif("modify-jobs T -resurrect -names leaf.work[0.1.0] -command true")
    assert "leaf.work[0.1.0] loses its modified command" in swif.pipeline("rollbackStream T[0] --dry-run").out
    assert "own keeps its own MORE" in swif.pipeline("rollbackStream T[0.0.0] -D MORE=x --dry-run").out


def test_a_mended_command_stays_and_the_preview_says_what_becomes_of_each_edit(swif):
    broken = [job(name, "ehco ${N}") for name in ("mended", "replaced")]
    run(swif, *broken, job("sized", "false", settings={"maxMemory": "${N}00"}), define="N=1")
    swif("modify-jobs T -names mended[0] -command 'echo 1'")
    swif("modify-jobs T -names replaced[0] -command 'echo other'")
    swif("modify-jobs T -names sized[0] -ram 150MB")
    swif.settle()
    said = [
        "mended[0] keeps its modified command, with the new values: echo 2",
        "replaced[0] keeps its modified command, into which the new values cannot be put",
        "sized[0] loses its modified memory to what the task makes of the new values",
    ]
    assert [line.strip() for line in swif.pipeline("rollbackStream T[0] -D N=2").out.splitlines()[-3:]] == said
    swif.settle()
    assert (log("mended[0]"), log("replaced[0]")) == ("2\n", "other\n")
    assert SiteJob.objects.get(job__name="sized[0]").ram_bytes >= 200 * 10**6
    events = Event.objects.filter(reason__contains="its modified").order_by("job_id")
    assert [f"{each.job.name} {each.reason}" for each in events] == said
    swif.pipeline("rollbackStream T[0] -D N=3")
    swif.settle()
    assert log("mended[0]") == "3\n"


@pytest.mark.once
@pytest.mark.parametrize(
    ("old", "new", "mended", "then"),
    [
        ("p 1 -bad 1", "p 1 -bad 2", "p 1 -good 1", "p 1 -good 2"),
        ("p 1; exit 3", "p 2; exit 3", "p 1", "p 2"),
        ("p a b", "p b a", "q a  b", "q b  a"),
        # Which of them was the variable's is not known.
        ("p 1", "p 2", "p 1 -retries 1", "p 1 -retries 1"),
        ("p 1", "p 2 3", "q 1", "q 1"),
        ("p 1", "p 2 3", "p 1", "p 2 3"),
    ],
)
def test_the_words_that_changed_are_put_into_a_mended_command(old, new, mended, then):
    settings = [{"site_id": 1, "command": each} for each in (mended, old, new)]
    assert modified.merged(*settings, first=False, only=True) == {"command": then}
