"""Several site jobs for one job: adding, removing, modifying, importing and showing them."""

import json
from pathlib import Path

import pytest

from sites.models import Site
from tests.harness import check_books
from workflows.actions import site_jobs
from workflows.models import Event, Job, SiteJob, Summary
from workflows.state.states import SET_SIZE


@pytest.fixture(autouse=True)
def far(swif, tmp_path):
    return Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"))


def stored(name, *fields):
    """And check what the scheduler counts on."""
    check_books()
    job = Job.objects.filter(name=name).latest("id")
    sites = set(job.site_jobs.values_list("site_id", flat=True))
    assert job.site_id in sites
    assert sites - {job.site_id} <= set(Summary.objects.get(workflow=job.workflow).other_sites)
    return list(job.site_jobs.order_by("id").values_list("site__name", *fields))


def test_what_is_not_given_is_taken_from_the_first_but_not_its_site_s_names(swif):
    flags = "-sbatch -A a --qos=high -w n1 --gres=gpu:1 --mem=3G -Lmatlab ::"
    swif.add("a", f"-account lab -partition p -constraint el9 -cores 2 -time 1h -stdout /logs/a {flags}", "fit")
    assert swif("add-site-job w a -site far -ram 1GB -partition q").out == "Added a site job at far to 1 job\n"
    fields = ("command", "account", "partition", "constraint", "cores", "time_secs", "ram_bytes", "stdout")
    assert stored("a", *fields) == [
        ("farm", "fit", "lab", "p", "el9", 2, 3600, None, "/logs/a"),
        ("far", "fit", "", "q", "", 2, 3600, 10**9, "/logs/a"),
    ]
    assert stored("a", "batch_flags")[1] == ("far", ["--gres=gpu:1"])


def test_a_remote_site_does_not_take_over_the_logs_paths(swif):
    Site.objects.filter(name="far").update(host="127.0.0.1")
    swif.add("a", "-stdout /farm_out/a -stderr /farm_out/b")
    swif("add-site-job w a -site far -stderr /there/b")
    assert stored("a", "stdout", "stderr")[1] == ("far", "", "/there/b")


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("w a -site far run -name x -site y", "run -name x -site y"),
        ("-site far w -tag run 7 -cores 2 run b", "run b"),
        ("-workflow w -names a -site far -- -odd", "-odd"),
        ("w -regexp 'a.*' -site far", "true"),
        ("w a -site far -script script", "echo from a file\n"),
    ],
)
def test_jobs_come_before_the_site_and_the_command_after_it(swif, line, command):
    Path("script").write_text("echo from a file\n")
    swif.add("a", "-tag run 7")
    swif.add("b")
    swif(f"add-site-job {line}")
    assert (stored("a", "command"), stored("b")) == ([("farm", "true"), ("far", command)], [("farm",)])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("add-site-job w -site far", "say which jobs, or -all"),
        ("add-site-job w -site far a", "JOBs go before -site"),
        ("add-site-job w a", "needs -site SITE"),
        ("add-site-job w a -site moon", "unknown site moon"),
        ("add-site-job w a nobody -site far", "no job named nobody"),
        ("add-site-job w a -site far -cores 0", "cpu_cores: must be between 1"),
        ("add-site-job w a -site far -script s true", "not both"),
        ("remove-site-job w -site far", "say which jobs, or -all"),
    ],
)
def test_a_slip_changes_nothing(swif, line, cause):
    swif.add("a")
    assert cause in swif.refusal(line)
    assert stored("a") == [("farm",)]


def test_only_the_owner_says_where_jobs_run(swif):
    swif.add("a")
    admin = swif.person("admin", "admin")
    for command in ("add-site-job", "remove-site-job"):
        assert "may not change what runs in" in admin.refusal(f"{command} w a -user owner -site far")


def test_a_second_add_replaces_the_first_and_keeps_its_place(swif, tmp_path):
    Site.objects.create(name="third", batch="fake", root=str(tmp_path / "third"), tracks={"debug": "short"})
    swif.add("a", "-account lab")
    swif("add-site-job w a -site far -account old -cores 8 old")
    swif("add-site-job w a -site third -track debug")
    swif("add-site-job w a -site far -account new")
    swif("add-site-job w a -site farm -cores 3")
    assert stored("a", "account", "partition", "cores", "command") == [
        ("farm", "lab", "", 3, "true"),
        ("far", "new", "", None, "true"),
        ("third", "", "short", None, "true"),
    ]


def test_a_dry_run_counts_and_finished_jobs_are_passed_over(swif):
    swif.add("a"), swif.add("b")
    swif("abandon-jobs w b")
    said = swif("add-site-job w -all -site far -dry-run").out
    assert said == "Would add a site job at far to 1 job; would pass over 1 that had finished\n  a\n"
    assert SiteJob.objects.count() == 2


def test_a_job_that_had_no_login_at_its_site_runs_at_the_one_that_is_added(swif, site):
    site.logins.all().delete()
    swif.add("a")
    swif.run()
    assert swif.progress() == {"a": "pending"}
    swif("add-site-job w a -site far echo there")
    swif.settle()
    attempt = swif.attempt("a")
    assert (attempt.state, attempt.login.site.name, attempt.command) == ("done", "far", "echo there")


def test_a_request_that_was_cut_short_goes_on_and_does_nothing_twice(swif, monkeypatch):
    swif.load([{"name": "a"}] * (SET_SIZE + 1))
    insert, calls = site_jobs.insert_rows, []

    def fail_once(model, rows):
        calls.append(len(rows))
        if len(calls) == 2:
            raise RuntimeError("killed")
        insert(model, rows)

    def send():
        route = f"/api/v1/workflows/{swif.summary()['workflow_id']}/add-site-job/"
        body = {"all": True, "site_job": {"site": "far"}}
        return swif.server.client.post(route, body, "application/json", headers={"Idempotency-Key": "k"}).json()

    monkeypatch.setattr(site_jobs, "insert_rows", fail_once)
    with pytest.raises(RuntimeError):
        send()
    assert [send()["changed"], send()["changed"], calls] == [SET_SIZE + 1, SET_SIZE + 1, [SET_SIZE, 1, 1]]
    assert Event.objects.filter(reason__contains="at far").count() == SET_SIZE + 1


def test_removing_leaves_a_job_at_least_one_and_a_live_attempt_its_own(swif):
    swif.add("live"), swif.add("two", "-phase 1"), swif.add("one", "-phase 1")
    swif("run w")
    swif.step("analysis")
    swif("add-site-job w live two -site far")
    assert "from 1 job; passed over 2 " in swif("remove-site-job w -all -site farm").out
    assert [stored(name) for name in ("live", "two", "one")] == [[("farm",), ("far",)], [("far",)], [("farm",)]]
    swif("remove-site-job w -all -site far")
    assert [stored(name) for name in ("live", "two")] == [[("farm",)], [("far",)]]


def test_modify_changes_each_site_job_from_its_own_value(swif):
    swif.add("a", "-ram 1GB")
    swif("add-site-job w a -site far -ram 3GB")
    swif("modify-jobs w a -ram mult 2")
    assert stored("a", "ram_bytes") == [("farm", 2 * 10**9), ("far", 6 * 10**9)]


@pytest.mark.parametrize(("to", "command"), [("farm", "here"), ("far", "there"), ("third", "here")])
def test_modify_to_a_site_keeps_the_site_job_there_or_moves_the_first(swif, tmp_path, to, command):
    Site.objects.create(name="third", batch="fake", root=str(tmp_path / "third"))
    swif.add("a", command="here")
    swif("add-site-job w a -site far there")
    swif("modify-jobs w a -cores 2 -site", to)
    assert stored("a", "command", "cores") == [(to, command, 2)]


def test_an_import_file_lists_a_job_s_sites(swif):
    sites = [{"site": "far", "time_secs": 5}, {"command": "other", "partition": "p"}]
    swif.load([{"name": "a", "account": "lab", "ram_bytes": 7, "site_jobs": sites}])
    assert stored("a", "command", "account", "partition", "ram_bytes", "time_secs") == [
        ("far", "true", "lab", "", 7, 5),
        ("farm", "other", "", "p", 7, None),
    ]
    assert swif.job("a")["site_name"] == "far"
    swif.load([{"name": "b", "site": "farm", "account": "lab", "site_jobs": sites}], "other")
    assert stored("b", "account") == [("far", ""), ("farm", "lab")]


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"command": "x", "site_jobs": [{"site": "farm"}, {}]}, "job 'a': site_jobs: there are two for farm"),
        ({"site_jobs": [{"command": "x"}, {"site": "far"}]}, "command: is missing"),
        ({"command": "x", "site_jobs": [{"inputs": []}]}, "site_jobs: unknown key 'inputs'"),
        ({"command": "x", "site_jobs": [{"site": "moon"}]}, "unknown site moon"),
        ({"command": "x", "site_jobs": [{}] * 101}, "at most 100"),
    ],
)
def test_a_bad_list_of_site_jobs_imports_nothing(swif, job, cause):
    Path("w.json").write_text(json.dumps({"name": "w", "jobs": [{"name": "a", **job}]}))
    assert cause in swif.refusal("import -file w.json")
    assert swif("list -display json").json == []


def test_site_jobs_survive_export_and_import(swif):
    swif.add("a", "-account lab")
    swif("add-site-job w a -site far -account m1 -disk-scratch 1GB there")
    # The second must not gain what only the first has.
    swif("add-site-job w a -site farm -ram 2GB -shell /bin/sh -sbatch --nice ::")
    fields = ("command", "account", "ram_bytes", "shell", "batch_flags", "disk_bytes", "disk_scratch")
    before = stored("a", *fields)
    Path("w.json").write_text(swif("export w").out)
    swif("import -file w.json -workflow copy")
    assert (stored("a", *fields), before[1][3:6]) == (before, (None, "", []))


def test_show_job_keeps_its_keys_for_the_site_job_in_use(swif):
    swif.add("a", "-ram 1GB")
    swif("add-site-job w a -site far -ram 3GB -sbatch --nice -N1 :: there")
    shown = swif("show-job w a")
    assert (shown.out.count("site_job_ram_bytes"), shown.pairs["site_job_ram_bytes"]) == (1, "1000000000")
    assert (shown.pairs["alternative_site"], shown.pairs["alternative_batch_flags"]) == ("far", "--nice -N1")
    assert swif.job("a")["alternatives"] == [
        {"site": "far", "command": "there", "ram_bytes": 3 * 10**9, "batch_flags": ["--nice", "-N1"]}
    ]
    assert "<flag>-N1</flag>" in swif("show-job w a -display xml").out


def test_only_a_job_with_several_inputs_or_one_on_tape_awaits_the_survey(swif):
    swif.add("none"), swif.add("one", "-input i /data/i"), swif.add("two", "-input i /data/i -input j /data/j")
    swif.add("tape", "-input i mss:/mss/i")
    assert set(Job.objects.filter(data_key=None).values_list("name", flat=True)) == {"two", "tape"}
