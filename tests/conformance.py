"""python -m tests.conformance SUITE_DIR [--version 1.1] [ID...]: DataBiosphere/wdl-conformance-tests, on a real server.

The cases run on the `local` site without containers. As in the suite's own runner, paths are relative to SUITE_DIR,
and a case that is written in another version gets a converted copy beside it.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tests.e2e.server import BIN, Server

# A refusal counts only if it blames the user's files, command or outputs.
FITTING = re.compile(r"\.wdl\b|\.json\b|SLURM_FAILED|SWIF_MISSING_OUTPUT|SWIF_OUTPUT_FAIL")
OUR_FAULT = re.compile(r"Traceback|SWIF_SYSTEM_ERROR")


def in_version(path, version):
    text = path.read_text()
    converted = re.sub(r"(?m)^\s*version +\S+", f"version {version}", text, count=1)
    if converted == text:
        return path
    if version == "1.0":
        converted = re.sub(r"(?m)^(\s*)container:", r"\1docker:", converted)
    copy = path.with_name(f"_version_{version}_{path.name}")
    copy.write_text(converted)
    return copy


def same_listing(listing, directory):
    return sorted(entry["basename"] for entry in listing) == sorted(path.name for path in directory.iterdir()) and all(
        same_listing(entry["listing"], directory / entry["basename"]) for entry in listing if "listing" in entry
    )


def matches(wanted, got):
    """The suite's types are not needed: a wanted file or directory can be told by its keys."""
    match wanted, got:
        case {"md5sum": digest}, str():
            return Path(got).is_file() and hashlib.md5(Path(got).read_bytes()).hexdigest() == digest
        case {"regex": pattern}, str():
            return Path(got).is_file() and re.search(pattern, Path(got).read_text()) is not None
        case {"listing": listing}, str():
            return Path(got).is_dir() and same_listing(listing, Path(got))
        case dict(), dict():
            return wanted.keys() == got.keys() and all(matches(wanted[key], got[key]) for key in wanted)
        case list(), list():
            return len(wanted) == len(got) and all(map(matches, wanted, got))
    return type(wanted) is type(got) and wanted == got


def judge(case, outputs, complaint):
    """Whether the case passed, and what there is to say of it."""
    if case.get("fail") or "fail" in case["outputs"]:
        if not complaint:
            return False, "it should have failed"
        return bool(FITTING.search(complaint)) and not OUR_FAULT.search(complaint), complaint
    if complaint:
        return False, complaint
    wanted = {name: output["value"] for name, output in case["outputs"].items()}
    if wanted.keys() != outputs.keys():
        return False, f"wanted the outputs {sorted(wanted)}, got {sorted(outputs)}"
    wrong = [name for name in wanted if not matches(wanted[name], outputs[name])]
    return not wrong, "; ".join(f"{name}: wanted {wanted[name]!r}, got {outputs[name]!r}" for name in wrong)


def run_cases(server, suite, cases, version):
    def swif2(*commands):
        """The last command's output, or the complaint of the first that fails."""
        for words in commands:
            result = subprocess.run(
                [BIN / "swif2", *words], env=server.env, cwd=suite, capture_output=True, text=True, check=False
            )
            if result.returncode:
                return "", (result.stdout + result.stderr).strip() or f"{words[0]} exited with {result.returncode}"
        return result.stdout, ""

    def start(case, wdl):
        name, inputs = case["id"], suite / case["inputs"]["dir"] / case["inputs"]["json"]
        flags = ["-site", "local", "-no-cache", "-on-host"]
        return swif2(["add-wdl", name, "-wdl", wdl, "-inputs", inputs, *flags], ["run", name])[1]

    def finish(case, complaint):
        if not complaint:
            outputs, complaint = swif2(["wait", case["id"], "-timeout", "300"], ["wdl-outputs", case["id"]])
        return judge(case, None if complaint else json.loads(outputs), complaint)

    files = [in_version(suite / case["inputs"]["dir"] / case["inputs"]["wdl"], version) for case in cases]
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(finish, cases, list(threads.map(start, cases, files))))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("ids", nargs="*")
    parser.add_argument("--version", default="1.1", choices=["1.0", "1.1", "1.2", "development"])
    options = parser.parse_intermixed_args()
    cases = yaml.safe_load((options.suite / "conformance.yaml").read_text())
    cases = [case for case in cases if options.version in case["versions"]]
    if unknown := set(options.ids) - {case["id"] for case in cases}:
        parser.error(f"no such case for WDL {options.version}: {', '.join(sorted(unknown))}")
    cases = [case for case in cases if not options.ids or case["id"] in options.ids]

    server = Server(tempfile.mkdtemp(prefix="swif-conformance-"))
    try:
        verdicts = run_cases(server.start(), options.suite.resolve(), cases, options.version)
    finally:
        server.stop()
    for case, (passed, remark) in zip(cases, verdicts, strict=True):
        if remark:
            print(f"{'refused, as it should be' if passed else 'FAILED'}: {case['id']}: {remark}")
    count = sum(passed for passed, _ in verdicts)
    print(f"{count} of {len(cases)} cases pass in WDL {options.version}. The server's files are in {server.directory}")
    return count < len(cases)


if __name__ == "__main__":
    sys.exit(main())
