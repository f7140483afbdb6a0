"""Runtime keys, calls that fail, and what users do about them."""

from pathlib import Path

import pytest

from sites.errors import SiteFault
from tests.harness import change
from tests.wdls import ADD, COPY, document, task, text_of, workflow
from workflows.errors import Invalid
from workflows.models import Attempt
from workflows.wdl import evaluation
from workflows.wdl.files import site_files


@pytest.mark.once
def test_runtime_keys_become_the_job_s_settings(wdl, cluster):
    keys = {
        "plain": "",
        "jaws": 'cpu: "4"  memory: "5G"  runtime_minutes: 1.5  gpu: true',
        "spec": 'cpu: 1.5  memory: "512 MiB"  disks: ["2", "/mnt/x 1 GB"]  gpu: false',
        "cloud": 'memory: 3000000000  disks: "local-disk 10 HDD, /mnt 1 SSD"  preemptible: 3  docker: "ubuntu"',
    }
    body = "  ".join(f"call {name}" for name in keys) + " call plain as overridden"
    text = document(*(task(name, runtime=runtime) for name, runtime in keys.items()), workflow(body))
    warnings = wdl.add(text, {"main.overridden.runtime.memory": "1 GB"}, on_host=True).warnings
    wdl.swif.run()
    assert [
        (it.cores, it.ram_bytes, it.disk_bytes, it.time_secs, it.flags) for it in (j.request for j in cluster.jobs)
    ] == [
        (1, 2 * 10**9, None, None, []),
        (4, 5 * 10**9, None, 90, ["--gres=gpu:1"]),
        (2, 2**29, 2**31 + 10**9, None, []),
        (1, 3 * 10**9, 11 * 2**30, None, []),
        (1, 10**9, None, None, []),
    ]
    assert warnings[0] == "main.wdl:29: cloud: runtime keys ignored: preemptible"


@pytest.mark.once
def test_a_run_gives_its_calls_an_account_and_a_partition(swif, cluster):
    tasks = task("plain") + task("special", runtime='slurm_partition: "gpu"')
    Path("main.wdl").write_text(document(tasks, workflow("call plain  call special")))
    assert swif.try_to("add-wdl w -wdl main.wdl -account genomes -partition long").code == 0
    swif.run()
    assert [(job.request.account, job.request.partition) for job in cluster.jobs] == [
        ("genomes", "long"),
        ("genomes", "gpu"),
    ]


def test_exit_codes_stderr_and_retries(wdl, tmp_path):
    cases = {
        "plain": ("exit 3", ""),
        "listed": ("exit 3", "returnCodes: [1, 3]"),
        "zero": ("true", "returnCodes: 1"),
        "any": ("exit 9", "continueOnReturnCode: true"),
        "noisy": ("echo warning >&2", "failOnStderr: true"),
        "quiet": ("echo fine", "failOnStderr: true"),
        "heals": (f"echo >> {tmp_path}/tries; [ $(wc -l < {tmp_path}/tries) = 3 ]", "maxRetries: 2"),
        "hopeless": ("false", "maxRetries: 1"),
    }
    tasks = (task(name, command, runtime=runtime) for name, (command, runtime) in cases.items())
    wdl.start(document(*tasks, workflow("  ".join(f"call {name}" for name in cases))))
    wdl.swif.settle(5)
    failed = {"plain", "zero", "noisy", "hopeless"}
    assert wdl.outcomes() == {name: "SLURM_FAILED" if name in failed else "succeeded" for name in cases}
    assert [Attempt.objects.filter(job__name=name).count() for name in ("plain", "heals", "hopeless")] == [1, 3, 2]
    assert wdl.swif.attempt("noisy").telling_line == "swif: error: the task wrote to stderr, and has failOnStderr"


def test_a_failed_call_is_modified_or_blessed_and_the_run_goes_on(wdl, swif):
    lazy = task("lazy", "echo 4; echo made > made; exit 1", outputs='Int n = read_int(stdout())  File f = "made"')
    body = (
        "call lazy  call lazy as other  call add { input: a = lazy.n, b = other.n }  call copy { input: file = lazy.f }"
    )
    wdl.start(document(lazy, ADD, COPY, workflow(body, "Int sum = add.sum  File out = copy.out")))
    assert swif.try_to("wait w").code == 1
    with pytest.raises(Invalid, match="main has no outputs: lazy has a problem"):
        wdl.outputs(despite_problems=True)
    swif("bless-jobs w lazy")
    swif("modify-jobs w other -command", "echo 5; touch made")
    swif.settle()
    found = wdl.outputs()
    assert (found["sum"], text_of(found["out"]), swif("wait w").code) == (9, "made\n", 0)
    assert wdl.outcomes() == {"lazy": "blessed", "other": "succeeded", "add": "succeeded", "copy": "succeeded"}


@pytest.mark.once
def test_outputs_that_are_missing_or_cannot_be_evaluated(wdl, swif):
    tasks = [
        task("forgets", outputs='File f = "never.txt"'),
        task("unread", outputs='Int n = read_int("count")'),
        task("garbled", "echo many > count", outputs='Int n = read_int("count")'),
    ]
    wdl.start(document(*tasks, workflow("call forgets  call unread  call garbled", "Int n = unread.n + garbled.n")))
    assert wdl.problem("forgets") == ("SWIF_MISSING_OUTPUT", "Not made: never.txt")
    assert wdl.problem("unread") == ("SWIF_MISSING_OUTPUT", "Not made: count")
    code, details = wdl.problem("garbled")
    assert (code, details.startswith("Its outputs cannot be evaluated: main.wdl:26: n: ")) == ("SWIF_OUTPUT_FAIL", True)
    for name in ("unread", "garbled"):
        Path(swif.attempt(name).directory, "execution/count").write_text("2\n")
    swif("bless-jobs w forgets unread")
    swif("resume-jobs w garbled")
    swif.settle()
    assert wdl.outputs() == {"n": 4}


def test_an_expression_that_fails_later_is_a_problem_and_a_retry_evaluates_it_again(wdl, swif):
    name = task("name", "echo $HOME/x; echo number.txt", outputs="String path = read_lines(stdout())[1]")
    body = "call name\nInt n = read_int(name.path)\ncall add { input: a = read_int(name.path) }"
    wdl.start(document(name, ADD, workflow(body, "Int sum = n + add.sum")))
    missing = f"{Path.cwd()}/number.txt: No such file or directory"
    assert wdl.problem("n") == ("SITE_PREP_FAIL", f"It cannot be evaluated: main.wdl:23: n: {missing}")
    assert wdl.problem("add") == ("SITE_PREP_FAIL", f"It cannot be evaluated: main.wdl:24: add.a: {missing}")
    assert "If the WDL is, add the corrected one" in swif("problems w").out
    swif("retry-jobs w n")
    swif.settle()
    assert (swif.try_to("wait w").code, swif.attempt("n").number) == (1, 2)
    Path("number.txt").write_text("20")
    swif("retry-jobs w")
    swif.settle()
    assert (wdl.outputs(), wdl.outcomes()) == ({"sum": 41}, {"name": "succeeded", "n": "skipped", "add": "succeeded"})


def test_a_call_is_evaluated_again_if_an_input_that_it_read_has_changed(wdl, swif):
    more = "Int bytes = round(size(f))  String first = read_string(f)"
    text = document(
        task(
            "t",
            "cat '~{f}'; echo ' ~{bytes} ~{first}'; [ ~{first} = good ]",
            "File f",
            "String s = read_string(stdout())",
            more=more,
        )
    )
    Path("f").write_text("a")
    wdl.add(text, {"t.f": "f"})
    Path("f").write_text("bad")
    swif.run()
    assert (wdl.outcomes(), Path(swif.attempt("t").stdout_path).read_text()) == ({"t": "SLURM_FAILED"}, "bad 3 bad\n")
    Path("f").write_text("good")
    swif("retry-jobs w")
    swif.settle()
    assert wdl.outputs() == {"s": "good 4 good"}


@pytest.mark.once
def test_diagnose_tells_what_comes_of_abandoning_a_call(wdl, swif):
    wdl.add(document(ADD), {"add.a": 1})
    swif("abandon-jobs w add")
    assert "abandoned, so what needs it is never called, and add gets no outputs" in swif("diagnose w").out


@pytest.mark.once
def test_one_shard_that_meets_a_limit_stops_them_all(wdl, swif):
    body = "call add { input: a = 2000000 }  scatter (i in range(50)) { Int n = length(range(add.sum)) }"
    wdl.start(document(ADD, workflow(body)))
    assert wdl.outcomes() == {"add": "succeeded", "n[0]": "SITE_PREP_FAIL"}
    assert wdl.problem("n[0]")[1].endswith("n: range() would make 2,000,001 items; the limit is 1,000,000")
    assert swif.try_to("wait w").code == 1


@pytest.mark.once
def test_a_run_is_not_finished_while_its_home_does_not_answer(wdl, swif, monkeypatch):
    def down(*_):
        raise SiteFault("no route to host")

    make = task("make", "echo 7 > n", outputs='File n = "n"')
    wdl.add(document(make, workflow("call make", "Int n = read_int(make.n)")))
    with monkeypatch.context() as patch:
        patch.setattr(site_files.RunFiles, "__call__", down)
        swif.run()
        assert (wdl.outcomes(), swif.try_to("wait w -timeout 0").code) == ({"make": "succeeded"}, 2)
        assert "main cannot be evaluated further for now: no route to host" in swif("diagnose w").out
    swif.settle(15)
    assert wdl.outputs() == {"n": 7}


@pytest.mark.slow
def test_the_evaluator_s_death_fails_nothing_unless_it_dies_again(wdl, swif, monkeypatch):
    def ask(evaluator, *arguments):
        if deaths and deaths.pop():
            evaluator.process.kill()
        return real(evaluator, *arguments)

    real, deaths = evaluation.Evaluator.ask, [True]
    monkeypatch.setattr(evaluation.Evaluator, "ask", ask)
    wdl.add(document(ADD), {"add.a": 1})
    deaths += [True, True]
    swif.run()
    assert "the WDL evaluator died on it twice" in wdl.problem("add")[1]
    swif("resume-jobs w add")
    swif.settle()
    assert wdl.outputs() == {"sum": 2}


@pytest.mark.once
def test_a_call_cannot_go_to_a_site_that_lacks_its_reference_data(wdl, swif, site, tmp_path):
    Path("genome").write_text("ACGT")
    change(site, references=[str(tmp_path)])
    wdl.add(document(COPY), {"copy.file": "genome"})
    change(site, references=[])
    swif.run()
    assert wdl.problem("copy")[1] == f"Its input {tmp_path}/genome is reference data, which farm does not have"
