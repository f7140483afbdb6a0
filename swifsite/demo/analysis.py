"""The demo's jobs. This file is staged as an input, like any user's script, and needs only Python."""

import csv
import json
import math
import sys
from collections import Counter
from pathlib import Path

BIN_MEV = 5
RANGE_MEV = range(80, 200, BIN_MEV)


def histogram(events: str, output: str, logbook: str) -> None:
    """Histogram the mass of each photon pair in one run, then note the run in the shared logbook."""
    with Path(events).open(newline="") as file:
        masses = [
            math.sqrt(2 * float(pair["e1_mev"]) * float(pair["e2_mev"]) * (1 - math.cos(float(pair["angle_rad"]))))
            for pair in csv.DictReader(file)
        ]
    counts = Counter(int(mass // BIN_MEV) * BIN_MEV for mass in masses)
    Path(output).write_text(json.dumps([counts[edge] for edge in RANGE_MEV]))
    print(f"{len(masses)} photon pairs histogrammed into {output}")

    entry = Path(logbook) / f"{Path(output).stem}.txt"
    if (lock := entry.with_suffix(".lock")).exists():
        holder = lock.read_text().strip()
        lock.unlink()
        sys.exit(
            f"error: the logbook entry was locked by {holder}, which is no longer running.\n"
            "The stale lock has been removed. The histogram is complete, but the logbook was not updated."
        )
    entry.write_text(f"{len(masses)} pairs\n")


def merge(output: str, *histograms: str) -> None:
    """Add the runs' histograms, and measure the peak above a flat background."""
    total = [sum(counts) for counts in zip(*(json.loads(Path(name).read_text()) for name in histograms), strict=True)]
    background = sum(total[:4] + total[-4:]) / 8
    peak = {
        edge + BIN_MEV / 2: count - background
        for edge, count in zip(RANGE_MEV, total, strict=True)
        if 110 <= edge < 160
    }
    pions = sum(peak.values())
    mass = sum(centre * count for centre, count in peak.items()) / pions
    lines = [
        f"{edge:3} MeV {'#' * round(50 * count / max(total))}" for edge, count in zip(RANGE_MEV, total, strict=True)
    ]
    report = "\n".join([*lines, f"{pions:.0f} neutral pions in {len(histograms)} runs, mass {mass:.1f} MeV", ""])
    Path(output).write_text(report)
    print(report)


if __name__ == "__main__":
    (histogram if sys.argv[1] == "histogram" else merge)(*sys.argv[2:])
