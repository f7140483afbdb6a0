import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.once

HOSTILE = "../../x $(touch pwned) `touch pwned`; 'q' \"q\" %j \\ * é"


def output_of(swif, name):
    return Path(swif.job(name)["site_job_stdout"]).read_text()


def test_the_words_are_joined_and_read_again_by_a_shell(swif):
    swif("add-job w -create -name a X=1 printenv X '&&' printf [%s] 'two words' -name")
    swif.run()
    assert output_of(swif, "a") == "1\n[two][words][-name]"


def test_the_job_knows_itself_and_nothing_of_the_server(swif, site):
    site.env = {"SITE_SETTING": "on"}
    site.save()
    job_id = swif.add("a b", command="env")
    swif.run()
    attempt = swif.attempt("a b")
    variables = dict(line.split("=", 1) for line in output_of(swif, "a b").splitlines())
    directory = f"{site.root}/jobs/owner/a_b/{attempt.id}"
    assert variables.items() >= {
        ("SWIF_JOB_ID", str(job_id)),
        ("SWIF_JOB_ATTEMPT_ID", str(attempt.id)),
        ("SWIF_JOB_WORK_DIR", directory),
        ("SWIF_JOB_STAGE_DIR", directory),
        ("PWD", directory),
        ("SLURM_JOB_NAME", "a b"),
        ("SITE_SETTING", "on"),
    }
    assert not variables.keys() & {"LC_ALL", "SWIF_HOME", "directory", "stdout"}


def test_a_script_runs_with_the_interpreter_that_it_names(swif):
    Path("job.sh").write_bytes(b"\xef\xbb\xbf#!/usr/bin/env bash\r\nwords=(a b)\r\necho ${#words[@]}\r\n")
    swif("add-job w -create -name a -script job.sh")
    swif.run()
    assert output_of(swif, "a") == "2\n"


def test_log_paths_expand_and_may_be_one_file(swif):
    swif.add(
        "a",
        "-stdout new/%j/@job_name@-@attempt_id@ -stderr new/%j/@job_name@-@attempt_id@",
        "echo 1; echo 2 >&2; echo 3",
    )
    swif.run()
    attempt = swif.attempt("a")
    assert Path(f"new/{attempt.batch_id}/a-{attempt.id}").read_text() == output_of(swif, "a") == "1\n2\n3\n"


def test_names_and_paths_stay_text(swif, tmp_path):
    file = HOSTILE.removeprefix("../../")
    Path(file).write_text("data")
    files = ["-input", file, file, "-output", "-o", f"out/{file}", "-stdout", "logs/@job_name@"]
    swif("add-job -create -workflow", HOSTILE, "-name", HOSTILE, *files, 'cat ./* > ./-o; printf %s "$SWIF_JOB_NAME"')
    swif("run", HOSTILE)
    swif.settle()
    assert (Path("out", file).read_text(), [log.read_text() for log in Path("logs").iterdir()]) == ("data", [HOSTILE])
    assert swif.attempt(HOSTILE).directory.startswith(f"{swif.root}/jobs/owner/_.._x_touch")
    assert (list(tmp_path.rglob("pwned")), swif.leftovers()) == ([], [])


def test_a_directory_that_cannot_be_made_is_a_prep_failure(swif):
    Path(swif.root).touch()
    swif.add("a")
    swif.run()
    assert (swif.progress(), swif.attempt("a").details.endswith("Not a directory")) == ({"a": "SITE_PREP_FAIL"}, True)


def test_a_log_that_cannot_be_written_is_the_wrapper_s_failure(swif, tmp_path):
    swif.add("a", f"-stdout {tmp_path}", f"touch {tmp_path}/ran")
    swif.run()
    assert swif.attempt("a").details.startswith("Exited with code 13: swif: the logs cannot be written")
    assert not Path("ran").exists()


def test_a_wrapper_without_its_directory_runs_nothing(swif, cluster, tmp_path):
    cluster.auto_run = False
    swif.add("a", command=f"touch {tmp_path}/ran")
    swif.run()
    request = cluster.jobs[0].request
    spooled = shutil.copy(request.script, tmp_path)
    shutil.rmtree(request.directory)
    assert subprocess.run(["bash", spooled], capture_output=True, check=False).returncode == 13
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["TERM", "INT", "USR1"])
def test_signals_reach_the_job_and_the_record_is_still_written(swif, cluster, name):
    cluster.auto_run = False
    swif.add("a", command=f"trap 'sleep 0.1; exit 42' {name}; touch ready; sleep 20 & wait")
    swif.run()
    directory = Path(cluster.jobs[0].request.directory)
    # Tests that were started in the background inherit an ignored SIGINT, which no shell can trap.
    command = ["env", "--default-signal", "bash", directory / ".swif/run"]
    with subprocess.Popen(command, env={"FAKE_ID": "1"}) as wrapper:
        swif.until((directory / "ready").exists)
        time.sleep(0.05)
        os.kill(wrapper.pid, signal.Signals[f"SIG{name}"])
    assert (wrapper.returncode, "exit_code=42" in (directory / ".swif/end").read_text()) == (42, True)
    assert (directory / ".swif/terminated").exists() == (name == "TERM")


@pytest.mark.parametrize("command", ["rm -rf .swif", "echo junk > .swif/start; yes | head -c 99999 > .swif/manifest"])
def test_a_job_that_damages_the_records_still_finishes(swif, command):
    swif.add("a", "-output out out", f"touch out; {command}")
    swif.run()
    assert (swif.progress(), swif.leftovers()) == ({"a": "done"}, [])


def test_a_missing_shell_is_named(swif):
    swif.add("a", "-shell /bin/nope")
    swif.run()
    assert "the shell /bin/nope was not found" in swif.attempt("a").details


def test_sbatch_s_own_log_flags_are_honoured(swif, tmp_path):
    swif.add("a", f"-sbatch -o job-%j.out --error={tmp_path}/%x.err ::", "echo 1; cat job-1000.out >&2")
    swif.run()
    assert (output_of(swif, "a"), Path("a.err").read_text(), swif.leftovers()) == ("1\n", "1\n", [])


@pytest.fixture
def module(tmp_path):
    """A directory with the program `tool`."""
    (tmp_path / "apps").mkdir()
    (tmp_path / "apps/tool").write_text("#!/bin/sh\necho the tool\n")
    (tmp_path / "apps/tool").chmod(0o755)
    return tmp_path / "apps"


def test_the_job_has_the_path_that_it_was_submitted_with_and_never_its_own_directory(swif, cluster, module):
    cluster.auto_run = False
    swif.add("a", command="tool")
    swif.add("b", command="echo $PATH")
    swif.run()
    cluster.jobs[0].run(PATH=f"{module}:/usr/bin:/bin")
    cluster.jobs[1].run()
    assert output_of(swif, "a") == "the tool\n"
    [programs] = Path(swif.root).glob(".swif/programs-*/bin")
    assert output_of(swif, "b") == f"{programs}:/usr/local/bin:/usr/bin:/bin\n"


@pytest.mark.parametrize("harm", ["rm -rf *", "chmod u+w wrapper; : > wrapper", "chmod -x bin/swif2"])
def test_the_programs_that_attempts_share_are_mended(swif, harm):
    swif.add("a", command=f'cd "$SWIF_DIR"/.swif/programs-* && {{ {harm}; }}')
    swif.add("b", "-antecedent a", "swif2 output -help")
    swif.run()
    assert swif.progress() == {"a": "done", "b": "done"}
    assert output_of(swif, "b") == "usage: swif2 output LOCAL REMOTE\n"


def test_a_job_whose_wrapper_is_gone_does_not_seem_to_succeed(swif, cluster, tmp_path):
    cluster.auto_run = False
    swif.add("a", command=f"touch {tmp_path}/ran")
    swif.run()
    shutil.rmtree(*Path(swif.root).glob(".swif/programs-*"))
    assert subprocess.run(["bash", cluster.jobs[0].request.script], capture_output=True, check=False).returncode == 13
    assert not Path("ran").exists()


def test_the_site_s_setup_runs_first_and_disturbs_nothing(swif, site, module):
    (module / "init").write_text(f"false\nshell=tcsh directory=/ status=9\nPATH={module}:/usr/bin:/bin\n")
    site.setup = f"cd /\r\n. {module}/init\r\nexport CHOSEN='by the site'\r\n"
    site.save()
    swif.add("a", "-output out out", 'tool > out; echo "$CHOSEN" >> out; swif2 output -help')
    swif.run()
    assert (swif.progress(), Path("out").read_text()) == ({"a": "done"}, "the tool\nby the site\n")


def test_a_setup_that_fails_runs_no_command(swif, site, tmp_path):
    site.setup = 'use() {\n  ls "$1" || return 1\n}\nuse /\nuse /no/such/module\ntrue'
    site.save()
    swif.add("a", command=f"touch {tmp_path}/ran")
    swif.run()
    assert (swif.attempt("a").exit_code, Path("ran").exists()) == (13, False)
    assert "the site's setup failed at: use /no/such/module" in swif.attempt("a").stderr_tail
