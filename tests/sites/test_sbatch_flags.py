from dataclasses import replace

import pytest
from django.core.exceptions import ValidationError

from sites.batch import Request, sbatch_flags
from sites.batch.slurm import sbatch_options
from sites.models import Site

pytestmark = pytest.mark.once

REQUEST = Request("a.1", "/dir", "/dir/run", "/dir/log", ram_bytes=10**9, time_secs=61)


@pytest.mark.parametrize("flags", ["-q debug", "-qdebug", "--qos debug", "--qo=debug", "-Hq debug", "-q x --qos=debug"])
def test_an_option_is_found_however_it_is_spelled(flags):
    assert sbatch_flags.value(["--comment", "-q", *flags.split()], "qos") == "debug"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--array=1-9", "--array=1-9 cannot be used"),
        ("--arr 1-9", "--arr cannot be used"),
        ("-vW", "-W cannot be used"),
        ("-N1 : -N2", ": cannot be used"),
        ("--cluster=other", "only the cluster that the site's settings name"),
        ("--exclusive job.sh", "'job.sh' is among the sbatch flags"),
        ("--qos", "--qos has no value"),
        ("--comment -W --image ubuntu --wait-all-nodes=1", ""),
    ],
)
def test_flags_that_would_not_queue_this_one_job_are_named(flags, words):
    reason = sbatch_flags.why_unusable(flags.split())
    assert (words in reason, bool(reason)) == (True, bool(words)), reason


def test_a_job_overrides_its_site_and_its_flags_override_its_settings():
    site = Site(sbatch_flags=["-N", "1", "--mem-per-cpu=2G", "-x", "bad"], disk_flag="--gres=disk:{mb}")
    request = replace(REQUEST, disk_bytes=2**30, flags=["-t", "5", "--quiet", "--exclude=worse"])
    assert sbatch_options(request, site) == [
        *("-N", "1", "--mem=954M", "--time=2", "--gres=disk:1024", "-t", "5", "--exclude=bad,worse")
    ]
    assert sbatch_options(replace(REQUEST, flags=["--mem-per-gpu=1G"]), Site()) == ["--time=2", "--mem-per-gpu=1G"]


def test_what_a_site_refuses_is_left_out_wherever_it_came_from():
    site = Site(sbatch_omitted=["mem", "export"])
    assert sbatch_options(replace(REQUEST, flags=["--mem", "3G", "--export=NONE", "-n4"]), site) == ["--time=2", "-n4"]


def test_a_site_s_options_are_stored_by_their_long_names():
    site = Site(batch="slurm", sbatch_required=["-A", "--time", "nodes", "image"])
    site.clean()
    assert site.sbatch_required == ["account", "time", "nodes", "image"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sbatch_flags": "-N 1"}, "must be a list of words"),
        ({"sbatch_flags": ["-N 1"]}, "one word each"),
        ({"sbatch_flags": ["--nodes=1 --partition=short"]}, "one word each"),
        ({"sbatch_omitted": ["memory"]}, "did you mean mem"),
        ({"sbatch_required": ["acount"]}, "did you mean account"),
        ({"sbatch_flags": ["-M", "frontier"]}, "the site's settings name"),
        ({"sbatch_omitted": ["mem=3G"]}, "not the name of one option"),
        ({"sbatch_omitted": ["mem"], "sbatch_required": ["--mem"]}, "--mem is in sbatch_required"),
    ],
)
def test_a_site_s_mistakes_are_named(settings, words):
    with pytest.raises(ValidationError, match=words):
        Site(batch="slurm", **settings).clean()
