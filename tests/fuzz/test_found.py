"""Input that once gave a 500, a hang or a failed pass, with what it gives now."""

import zipfile
from datetime import UTC, datetime

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from sites.batch import Handle, sbatch_flags
from sites.batch.slurm import replies
from swifsite.config import ConfigError, configure
from tests.fuzz.parsers import PAIR, PARSERS, known_hosts, wdl_upload, zipped
from tests.fuzz.trials import no_hang
from tests.pages import address, browser, hidden_fields
from transfers.movers import Moved
from workflows.errors import Invalid
from workflows.wdl.web import sources
from workflows.web import tags
from workflows.workdir import records

pytestmark = pytest.mark.once


@pytest.mark.slow
def test_odd_json_gets_one_short_line(swif):
    for path, body, words in [
        ("logins/", r'{"site": "farm", "method": "\ud800"}', r'"\ud800" is not a valid choice'),
        ("uploads/missing/", r'{"sizes": {"\ud800": "x"}}', r"the key '\ud800' is not valid text"),
        ("jobs/", f'{{"jobs": {"[" * 32}{"]" * 32}}}', "nested too deeply"),
        ("jobs/", f'{{"{"k" * 100_000}": 1}}', "kkk..."),
    ]:
        response = swif.server.client.post(f"/api/v1/{path}", body, "application/json")
        assert (response.status_code, words in response.json()["detail"]) == (400, True), path


def test_odd_values_in_forms_are_refused(swif, site):
    swif.add("a")
    client, act = browser(swif), address("act/", action="abandon", matching="yes")
    for path, fields, words in [
        (act, hidden_fields(client.get(act)) | {"asked_at": "0001-01-01T00:00+23:00"}, "This form is not whole"),
        (f"/sites/{site.id}/hold/", {"reason": "why", "ends_at": "9999-12-31T23:59-23:00"}, "too far ahead"),
        ("/submit/wdl/add/", {"sources": "9" * 5000}, "required"),
        ("/submit/wdl/add/", {"sources": r'{"main": "\ud800", "files": {}}'}, "required"),
        ("/admin/sites/site/add/", {"env": "[" * 5000, "_saveasnew": "yes"}, "valid JSON"),
        ("/admin/auth/group/add/", {"name": "g", "members": "9" * 19}, "not one of the available choices"),
    ]:
        response = client.post(path, fields)
        assert (response.status_code, words in response.text) == (200, True), path
    assert swif.progress() == {"a": "pending"}
    assert client.post(address(f"rules/{'9' * 19}/remove/")).status_code == 404


def test_odd_settings_are_refused(owner, tmp_path):
    for value, words in [('""', "must be a number"), ("9" * 400, "must be a number"), ("[" * 600, "nested too deeply")]:
        (tmp_path / "a.toml").write_text(f'[sites.a]\nbatch = "slurm"\nroot = "/a"\npoll_interval = {value}')
        with pytest.raises(ConfigError, match=words):
            configure(tmp_path / "a.toml")


def test_the_last_day_can_be_shown_in_any_zone():
    with timezone.override("Asia/Tokyo"):
        assert ">9999-12-31 23:00:00<" in tags.moment(datetime(9999, 12, 31, 23, tzinfo=UTC))


def test_a_huge_number_in_a_reply_spoils_only_itself():
    huge = "9" * 400
    row = f"2|FAILED|768|5|{huge}|n1|999999999:00:00|mem=999999999999T|None|/|a.1"
    [report] = replies.read_listing(row, [Handle("a.1", "2", None)])
    assert (report.state, report.exit_code, report.ended_at) == ("FAILED", 3, None)
    assert (report.granted_ram_bytes, report.granted_time_secs) == (sbatch_flags.MAX_BYTES, sbatch_flags.MAX_SECONDS)
    end = f"batch_id=7\nexit_code=0\ntime=9\ntimes=\n{huge}m0.0s 0m0.0s\n"
    assert records._parse("batch_id=7\nhost=n1\ntime=5\n", end, "").cpu_secs is None


def test_a_damaged_record_of_a_mover_is_passed_over():
    progress = PARSERS["copy's results"].read("moved\t1\tabc\nfailed\t2\tno room")["task"]
    assert progress.results == {2: Moved(error="no room")}


def test_wildcards_in_known_hosts_do_not_backtrack():
    with no_hang():
        assert (known_hosts(f"{'*n' * 30}.org {PAIR.public}"), known_hosts(f"{'*n' * 30}* {PAIR.public}")) == (2, 1)


def test_wdl_uploads_are_bounded():
    with pytest.raises(Invalid, match="packed in an unusual way"):
        sources.read(SimpleUploadedFile("a.zip", zipped(zipfile.ZIP_BZIP2).encode("latin-1")), [])
    with pytest.raises(Invalid, match="the limit is 500 WDL files"):
        wdl_upload("workflow w {}\n" + "".join(f'import "{number}.wdl"\n' for number in range(1001)))


def test_a_digit_of_another_script_is_no_python():
    with pytest.raises(Invalid, match=r"line 1: invalid character '\\u0663'"):
        PARSERS["Python 2"].read("x = \u0663")
