"""The files of the demo's WDL workflow: its source, simulated reads, and its inputs."""

import json
import random
import shutil
from pathlib import Path

# The share of G and C in each sample.
SAMPLES = {"soil": 0.64, "seawater": 0.37, "hot_spring": 0.52}
LANES = (1, 2)
READS_PER_LANE = 500
READ_LENGTH = 100


def write(directory: Path) -> Path:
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
