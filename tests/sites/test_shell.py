import pytest

from sites.errors import SiteFault
from sites.shells import call
from sites.shells.local import LocalShell


def test_replies_carry_any_text_past_a_banner():
    words = ["", "a\nb", "$(false) 'é' \\", "3"]
    assert LocalShell({}).ask("echo Welcome", [call("reply", *words), "reply"]) == [words, []]


def test_a_script_reads_its_data_and_runs_none_of_it():
    data = b"\0\xff\n}\nreply ran\n"
    assert LocalShell({}).ask("", ['reply "$(head -c 2 | od -An -tx1)"'], data=data) == [[" 00 ff"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("echo boom >&2; exit 0", "incomplete: boom"), ("printf 'x\\0'", "garbled"), ("sleep 9", "no answer")],
)
def test_a_reply_that_is_not_whole_is_a_fault(line, cause):
    with pytest.raises(SiteFault, match=cause):
        LocalShell({}).ask("", ["reply half", line], timeout=0.5)


def test_only_the_way_to_slurm_is_inherited(monkeypatch):
    monkeypatch.setenv("SLURM_CONF", "/etc/here.conf")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SECRET", "x")
    assert LocalShell({}).ask("", ['reply "$SLURM_CONF" "$SLURM_JOB_ID$SECRET"']) == [["/etc/here.conf", ""]]
    assert LocalShell({"SLURM_CONF": "/site.conf"}).ask("", ['reply "$SLURM_CONF"']) == [["/site.conf"]]


def test_a_reply_that_lacks_what_a_failed_fork_would_have_given_is_a_fault():
    with pytest.raises(SiteFault, match="no process to spare"):
        LocalShell({}).ask("", ["echo 'bash: fork: Resource temporarily unavailable' >&2", "reply file"])
