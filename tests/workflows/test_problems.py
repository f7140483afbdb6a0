"""Problems grouped by cause."""

import random
import shlex
from collections import Counter
from pathlib import Path

import pytest

from workflows.problems import causes
from workflows.reports.problems import suspects

# All four exit with code 1, so that only the logs tell them apart.
PLANTED = {
    "calibration": (
        400,
        """Traceback (most recent call last):
  File "/home/{user}/recon_{run}/main.py", line {n}, in <module>
FileNotFoundError: [Errno 2] No such file or directory: '/calib/{user}/run{run}/gains_{n}.txt'""",
    ),
    "crash": (
        300,
        """Processed {n} events of run {run}
 *** Break *** segmentation violation
#0  0x00007f{run}a3c in waitpid () from /lib64/libc.so.6
Job {run} failed""",
    ),
    "database": (
        200,
        """Warning: run {run} has no target entry
[2026-03-{day} 0{day}:11] ERROR cannot connect to db{day}.example.org:{n} for run {run}: Connection refused
Cleaning up /scratch/{user}/{run}""",
    ),
    "disk": (100, "cp: error writing 'out/{user}/hd_{run}_{n}.root': No space left on device"),
}


BREAK = "*** Break *** segmentation violation"
ROOT_STACK = """#0  0x7f01 in waitpid () from /lib64/libc.so.6
The lines below might hint at the cause of the crash.
=====
#5  0x7f02 in Track::Fit (this=0x0) at Track.cc:12
#6  0x7f03 in main ()"""
GEANT4 = """-------- EEEE ------- G4Exception-START -------- EEEE -------
*** G4Exception : GeomNav0003
      issued by : G4Navigator::ComputeStep()
Stuck Track at (1,2,3)
*** Fatal Exception *** core dump ***
-------- EEEE -------- G4Exception-END --------- EEEE -------
*** G4Exception: Aborting execution ***"""


@pytest.mark.once
@pytest.mark.slow
def test_a_thousand_failures_from_four_causes_are_four_groups(swif, cluster):
    chance, jobs = random.Random(0), []
    for kind, (count, log) in PLANTED.items():
        for n in range(count):
            details = {"run": chance.randrange(10**6), "n": chance.randrange(9999), "day": chance.randrange(1, 29)}
            text = log.format(user=chance.choice(["halld", "clas12/pass_b", "hps"]), **details)
            jobs.append({"name": f"{kind}_{n}", "command": f"echo {shlex.quote(text)} >&2; exit 1"})
    chance.shuffle(jobs)
    swif.server.add_jobs("w", jobs, create=True)
    swif.run()
    groups = swif("problems w -display json").json
    found = [(group["example"]["job_name"].partition("_")[0], group["count"]) for group in groups]
    assert found == [(kind, count) for kind, (count, _) in PLANTED.items()]
    assert groups[3]["pattern"] == "cp: error writing <path>: No space left on device"
    assert swif("problems w").out.startswith("1000 problems, from 4 causes\n")

    assert swif("abandon-jobs w -cause", groups[1]["cause"]).out.startswith("Abandoned 300 jobs")
    abandoned = {name.partition("_")[0] for name, progress in swif.progress().items() if progress == "abandoned"}
    assert abandoned == {"crash"}


@pytest.mark.parametrize(
    ("stderr", "stdout", "line"),
    [
        ("make: *** Error 2\nscript failed with exit code 2", "x.c:3: error: no foo", "x.c:3: error: no foo"),
        ("terminate called after throwing\n  what():  std::bad_alloc\nAborted", "", "what(): std::bad_alloc"),
        ("DeprecationWarning: error is old\nKeyError: 'gain'\n+ exit 1", "done", "KeyError: 'gain'"),
        ("\x1b[31mcannot open  geometry\x1b[0m\r\n\r\n", "0 errors", "cannot open geometry"),
        ("", "read 10 events\nno good tracks", "no good tracks"),
        ("", "", ""),
        ("HOME_DIR: Undefined variable.\ncp: cannot stat 'f': No such file", "", "HOME_DIR: Undefined variable."),
        ("rsync: mkstemp failed: denied\nrsync error: see previous errors", "", "rsync: mkstemp failed: denied"),
        (GEANT4, "", "*** G4Exception : GeomNav0003"),
        (f"Error in <TFile>: no x\n\n {BREAK}\n", "", f"Error in <TFile>: no x {BREAK}"),
        (f" {BREAK}\n{ROOT_STACK}", "", f"{BREAK} in Track::Fit"),
    ],
)
def test_the_telling_line(stderr, stdout, line):
    assert causes.telling_line(stderr, stdout) == line


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("cannot open /a/b/run1.evio", "cannot open data/other.hipo", True),
        ("cannot open '/a b/x'", "cannot open '/c/y'", True),
        ("Mon Jan 5 10:00:01 2026 bad run -1.5e3", "Tue Feb 17 23:10:11 2026 bad run 7", True),
        ("bad address 0x7ffe12ab on farm1901", "bad address 0xdeadbeef on farm23", True),
        ("cannot open /a/b: Permission denied", "cannot open /a/b: No such file or directory", False),
        ("too many connections on farm12.example.org", "too many connections on gpu7", True),
        ("10:00:33 EST 2025 lookup failed", "11:00:33 EDT 2025 lookup failed", True),
        ("chi2=-inf in tmp.qWerTyAb", "chi2=1.3e+07 in tmp.aBcXyzx1", True),
        ("g4sim: Command not found.", "evio2root: Command not found.", False),
        ("*** G4Exception : GeomNav0003", "*** G4Exception : em0006", False),
        ("KeyError: 'gain'", "ValueError: 'gain'", False),
    ],
)
def test_what_makes_two_lines_one_cause(first, second, same):
    assert (causes.of_problem("SLURM_FAILED", first).id == causes.of_problem("SLURM_FAILED", second).id) == same


def test_a_missing_output_is_explained_by_an_error_in_the_log(swif):
    swif.add("broken", "-output f f", "no_such_program; true")
    swif.add("quiet", "-output f f", "echo nothing to do")
    swif.run()
    broken, quiet = swif("problems w -display json").json
    assert ("no_such_program" in broken["pattern"], quiet["pattern"]) == (True, "Not made: f")
    assert [group["command"].split()[1] for group in (broken, quiet)] == ["retry-jobs", "bless-jobs"]


def test_codes_and_exit_codes_set_causes_apart_and_the_suggested_fix_works(swif):
    for n in (1, 2):
        swif.add(f"exit{n}", command=f"echo broken; exit {n}")
        swif.add(f"unstaged{n}", f"-input in raw{n}")
    swif.run()
    groups = swif("problems w -display json").json
    assert [(each["count"], each["problem"], each["exit_code"]) for each in groups] == [
        (2, "SWIF_INPUT_FAIL", None),
        (1, "SLURM_FAILED", 1),
        (1, "SLURM_FAILED", 2),
    ]
    assert swif("status w -cause", groups[2]["cause"]).pairs["job_name"] == "exit2"
    Path("raw1").touch()
    Path("raw2").touch()
    swif(groups[0]["command"].removeprefix("swif2 "))
    swif.settle()
    assert Counter(swif.progress().values()) == {"done": 2, "SLURM_FAILED": 2}


@pytest.mark.parametrize(
    ("failures", "others", "blamed"),
    [
        ({"n1": 30}, {f"n{n}": 10 for n in range(1, 20)}, ["n1"]),
        ({"n1": 30, "n2": 25, "n3": 1}, {f"n{n}": 10 for n in range(1, 20)}, ["n1", "n2"]),
        ({"n1": 30}, {"n1": 100}, []),
        ({"n1": 30}, {}, []),
        ({"n1": 2}, {f"n{n}": 100 for n in range(12)}, []),
        ({"n1": 1}, {"n2": 100}, []),
        ({f"n{n}": 5 for n in range(9)}, {"n20": 100}, []),
    ],
)
def test_nodes_are_blamed_only_if_few_stand_out(failures, others, blamed):
    assert suspects(Counter(failures), Counter(others)) == blamed
