import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sites.batch.sbatch_flags import why_unusable
from sites.models import Site
from workflows.errors import Invalid
from workflows.pipelines.formats import batch_options

pytestmark = pytest.mark.once
UNSET = {"time_secs": None, "ram_bytes": None, "partition": "", "account": "", "batch_flags": []}
SLURMS, FOREIGN = "-p long", "-q long -R linux"


def flags(options, policy="drop", takes_sbatch_flags=True):
    fields, note = batch_options.settings({"batchOptions": options}, policy, takes_sbatch_flags)
    return fields["batch_flags"], note


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"executable": "x", "maxCPU": " ", "maxMemory": "0", "batchOptions": " | "}, {}),
        ({"maxCPU": " 90.5 "}, {"time_secs": 91}),
        ({"maxCPU": "10", "maxWallClock": "20"}, {"time_secs": 20}),
        ({"maxMemory": "499999"}, {"ram_bytes": 499_999 * 2**20}),
        ({"maxMemory": "500000"}, {"ram_bytes": 500_000 * 2**10}),
        ({"queue": "long", "allocationGroup": "sky"}, {"partition": "long", "account": "sky"}),
    ],
)
def test_attributes(attributes, expected):
    assert batch_options.settings(attributes, "refuse", True) == (UNSET | expected, "")


@pytest.mark.parametrize(
    ("key", "text"), [("maxCPU", "1:00"), ("maxCPU", "-1"), ("maxMemory", "4G"), ("queue", "a\nb")]
)
def test_bad_attributes_are_named(key, text):
    with pytest.raises(Invalid, match=f"^{key}: "):
        batch_options.settings({key: text}, "drop", True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (" -p a | -L disk,tape |-C big| -N 2|-t 1-12:00 ", "-p;a;-L;disk,tape;-C;big;-N;2;-t;1-12:00"),
        ("-C \"a|b\" | --comment='x | y'", "-C;a|b;--comment=x | y"),
        ("-C a|b --mem 4G\t-c4\n--exclusive --nice=5 -O", "-C;a|b;--mem;4G;-c4;--exclusive;--nice=5;-O"),
        ("--gres=gpu:a100:2 -x n[01-04] -q normal", "--gres=gpu:a100:2;-x;n[01-04];-q;normal"),
    ],
)
def test_slurms_options_are_kept(options, expected):
    assert flags(options, "refuse") == (expected.split(";"), "")


@pytest.mark.parametrize(
    "options",
    [
        *("-q medium -R rhel60", "-W 12:00", "-l sps=1 -pe multicores 8 -A x", "-pe smp 4", "-cwd", "-c 10:00"),
        *("-S /bin/bash", "-sp 75", "-x -n 4", "-m hosts", "-w done(a)", "--array=1-4", "--mem=lots", "-p", '-C "a'),
    ],
)
def test_others_are_dropped_as_a_whole(options):
    found, note = flags(options)
    assert found == []
    assert f"{options!r} were dropped: they are not Slurm's" in note


@pytest.mark.parametrize(
    ("options", "policy", "takes_sbatch_flags", "kept"),
    [
        (FOREIGN, "pass", True, True),
        (FOREIGN, "pass", False, False),
        (SLURMS, "drop", False, False),
        (SLURMS, "refuse", False, False),
        (SLURMS, "drop-all", True, False),
    ],
)
def test_the_sites_policy(options, policy, takes_sbatch_flags, kept):
    found, note = flags(options, policy, takes_sbatch_flags)
    assert (found, "were dropped" in note) == (options.split() if kept else [], not kept)


@pytest.mark.parametrize("takes_sbatch_flags", [True, False])
def test_a_refusal_names_the_option_and_the_setting(takes_sbatch_flags):
    with pytest.raises(Invalid, match=r"'-R' is not an sbatch option .* foreign_options is refuse"):
        flags(FOREIGN, "refuse", takes_sbatch_flags)


def test_no_option_is_kept_that_the_engine_would_refuse():
    with_values = [word for name in batch_options.WITH_VALUE for word in (name, "1")]
    assert why_unusable([*with_values, *batch_options.MAYBE_WITH_VALUE, *batch_options.WITHOUT_VALUE]) == ""


@settings(deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from(["batchOptions", "maxCPU", "maxMemory"]), st.text("-pC|\"'\\ =1e.") | st.text()),
    st.sampled_from(Site.ForeignOptions.values),
    st.booleans(),
)
def test_any_attributes_give_settings_or_one_line(attributes, policy, takes_sbatch_flags):
    try:
        fields, message = batch_options.settings(attributes, policy, takes_sbatch_flags)
    except Invalid as error:
        fields, message = UNSET, str(error)
    assert fields.keys() == UNSET.keys()
    assert len(message.splitlines()) <= 1
