"""Writes the demo's data and workflows, and drives them through the client as a user would."""

import json
import math
import random
import shlex
import shutil
import sys
from itertools import count
from pathlib import Path

from django.conf import settings

from swifsite.client import Client, pipeline, swif2
from swifsite.home import CLIENT_SETTINGS

RUNS = range(101, 107)
LOCKED_RUN = 104
PAIRS_PER_RUN = 5000
PION_MASS_MEV = 134.98
# The share of G and C in each of the survey's samples.
SAMPLES = {"soil": 0.64, "seawater": 0.37, "hot_spring": 0.52}
LANES = (1, 2)
READS_PER_LANE = 500
READ_LENGTH = 100
JOB_SETTINGS = {"shell": "/bin/sh", "ram_bytes": 500_000_000, "time_secs": 300}
PROGRAMS = {"swif2": swif2.run, "pipeline": pipeline.run}


def run(url: str) -> None:
    server = Client(url, json.loads((settings.SWIF_HOME / CLIENT_SETTINGS).read_text())["token"])
    taken = {workflow["name"] for workflow in server.pages("workflows/")}
    name = next(name for number in count(1) if (name := "demo" if number == 1 else f"demo-{number}") not in taken)
    directory = settings.SWIF_HOME / "demo" / name
    file = write_example(name, directory)
    print(f"\nThe demo looks for neutral pions in {len(RUNS)} runs of simulated photon pairs, in {directory}.")
    steps = [["swif2", "import", "-file", str(file)], ["swif2", "run", name], ["swif2", "wait", name]]
    if not _show(server, [*steps, ["swif2", "status", name]]):
        return
    print("\nAn SRS pipeline now splits one of those runs into chunks and crumbs, merges them, and fills the catalog.")
    if not _show(server, _level1_steps(server, directory)):
        return
    print("\nA WDL workflow profiles three samples of DNA. Added a second time, it finds every call in the cache.")
    if not _show(server, _survey_steps(name, directory)):
        return
    print(f"\nIn {name}, run {LOCKED_RUN} tripped over a stale lock, and the merge is waiting for it.")
    print(f"Bless or retry it on the dashboard, and the result appears as {directory}/results/pion.txt.")
    print("This link signs you in, once; swif2 web makes another:\n", flush=True)
    swif2.run(["web", name], server)
    print(f"\nThe client is {Path(sys.executable).with_name('swif2')}. Ctrl-C stops the server.", flush=True)


def _show(server: Client, steps: list[list[str]]) -> bool:
    """Print and run the commands, and return whether all worked. A wait may end in a problem."""
    for program, *words in steps:
        print(f"\n$ {shlex.join([program, *words])}", flush=True)
        if PROGRAMS[program](words, server) and words[0] != "wait":
            return False
    return True


def _level1_steps(server: Client, directory: Path) -> list[list[str]]:
    top, known = write_level1(directory), list(server.tasks(name="Level1"))
    stream = sum(sum(task["streams"].values()) for task in known)
    return [
        *([] if known else [["pipeline", "load", "--site", "local", str(top / "Level1.xml")]]),
        ["pipeline", "createStream", "-S", str(stream), "-D", level1_arguments(top), "Level1"],
        ["swif2", "wait", "Level1"],
        ["pipeline", "status", f"Level1[{stream}]"],
        ["pipeline", "rollbackStream", "--dry-run", f"Level1[{stream}.0.1]"],
    ]


def _survey_steps(name: str, directory: Path) -> list[list[str]]:
    top, steps = write_survey(directory), []
    files = ["-wdl", str(top / "survey.wdl"), "-inputs", str(top / "inputs.json"), "-site", "local"]
    files += ["-outdir", str(directory / "outputs")]
    for workflow in (f"{name}-survey", f"{name}-survey-again"):
        steps += [["swif2", "add-wdl", workflow, *files], ["swif2", "run", workflow], ["swif2", "wait", workflow]]
    return [*steps, ["swif2", "wdl-outputs", workflow]]


def write_level1(directory: Path) -> Path:
    top = shutil.copytree(Path(__file__).with_name("level1"), directory / "level1")
    (top / f"run{RUNS[0]}.csv").write_text(_photon_pairs(random.Random(RUNS[0])))
    return top


def level1_arguments(top: Path) -> str:
    return f'TOP="{top}",RAW="{top}/run{RUNS[0]}.csv",RUN_NUMBER={RUNS[0]}'


def write_example(name: str, directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    for part in ("raw", "logbook"):
        (directory / part).mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("analysis.py"), directory)
    for number in RUNS:
        (directory / f"raw/run{number}.csv").write_text(_photon_pairs(random.Random(number)))
    (directory / f"logbook/run{LOCKED_RUN}.lock").write_text("a job from last night's pass\n")

    def files(*paths: str) -> list[dict[str, str]]:
        return [{"local": Path(path).name, "remote": str(directory / path)} for path in paths]

    def job(job_name: str, arguments: list[str], **more: object) -> dict[str, object]:
        command = shlex.join([sys.executable, "analysis.py", *arguments])
        return {"name": job_name, "command": [command], **JOB_SETTINGS, **more}

    jobs = [
        job(
            f"histogram-{number}",
            ["histogram", f"run{number}.csv", f"run{number}.json", str(directory / "logbook")],
            inputs=files("analysis.py", f"raw/run{number}.csv"),
            outputs=files(f"histograms/run{number}.json"),
            tags=[{"name": "run", "value": str(number)}],
        )
        for number in RUNS
    ]
    merge = job(
        "merge",
        ["merge", "pion.txt", *(f"run{number}.json" for number in RUNS)],
        inputs=files("analysis.py", *(f"histograms/run{number}.json" for number in RUNS)),
        outputs=files("results/pion.txt"),
        antecedents=[each["name"] for each in jobs],
    )
    file = directory / "workflow.json"
    file.write_text(json.dumps({"name": name, "site": "local", "jobs": [*jobs, merge]}, indent=2) + "\n")
    return file


def _photon_pairs(rng: random.Random) -> str:
    """Return a run's CSV. Two pairs in five come from a pion's decay, and the rest are background."""
    lines = ["e1_mev,e2_mev,angle_rad"]
    for _ in range(PAIRS_PER_RUN):
        mass = rng.gauss(PION_MASS_MEV, 7) if rng.random() < 0.4 else rng.uniform(50, 250)
        first, second = rng.uniform(200, 2000), rng.uniform(200, 2000)
        lines.append(f"{first:.1f},{second:.1f},{math.acos(1 - mass**2 / (2 * first * second)):.6f}")
    return "\n".join(lines) + "\n"


def write_survey(directory: Path) -> Path:
    """Write survey.wdl, inputs.json and the reads, and return their directory."""
    top = shutil.copytree(Path(__file__).with_name("reads"), directory / "reads")
    samples = []
    for name, gc in SAMPLES.items():
        (top / name).mkdir()
        for lane in LANES:
            (top / f"{name}/lane{lane}.fastq").write_text(_reads(random.Random(f"{name}{lane}"), gc))
        samples.append({"name": name, "lanes": [f"{name}/lane{lane}.fastq" for lane in LANES]})
    (top / "inputs.json").write_text(json.dumps({"survey.samples": samples}, indent=2) + "\n")
    return top


def _reads(rng: random.Random, gc: float) -> str:
    """Return FASTQ reads whose quality drops towards their ends, like a sequencer's."""
    lines = []
    for number in range(READS_PER_LANE):
        bases = rng.choices("GCAT", [gc, gc, 1 - gc, 1 - gc], k=READ_LENGTH)
        qualities = ("I" * rng.randint(25, 130)).ljust(READ_LENGTH, "+")[:READ_LENGTH]
        lines += [f"@read{number}", "".join(bases), "+", qualities]
    return "\n".join(lines) + "\n"
