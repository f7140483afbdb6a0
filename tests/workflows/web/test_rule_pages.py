from pathlib import Path

import pytest

from tests.pages import address, browser, confirm, hidden_fields, text
from workflows.models import Rule

pytestmark = pytest.mark.once


def failing(swif, **logs):
    for name, log in logs.items():
        Path(name).write_text(log + "\n")
    swif.load([{"name": name, "command": f"cat {Path(name).resolve()} >&2; false"} for name in logs])
    swif.run()


@pytest.mark.parametrize(
    "log",
    [
        "\x1b[1;31mError\x1b[0m (db):\trun {} is   held by \x1b[1mthe\x1b[0m\xa0calibration",
        "Error (db): run {} is locked",
        "Error since Mon the database is locked for run {}",
        "Error in <TFile::Init>: run {} is no ROOT file\n\n *** Break *** segmentation violation",
        " *** Break *** segmentation violation\nmight hint at the cause\n#5 0x7f{} in Track::Fit (this=0x0)",
    ],
)
@pytest.mark.sampled
def test_a_rule_that_is_made_from_a_cause_takes_that_cause_and_no_other(swif, log):
    failing(swif, a1=log.format(7), a2=log.format(81), b="Error: no field map\n *** Break *** segmentation violation")
    client = browser(swif)
    url = address(f"rules/add/?{client.get(address('problems/')).context['causes'][0]['rule']}")
    form = client.get(url).context["form"]
    fields = {name: form[name].value() for name in ("problems", "exit_code", "log_matches")} | {"then": "abandon"}
    client.post(url, fields | hidden_fields(client.post(url, fields)))
    swif.settle()
    assert swif.progress() == {"a1": "abandoned", "a2": "abandoned", "b": "SLURM_FAILED"}


def test_a_rule_abandons_no_more_jobs_than_its_form_has_counted(swif):
    failing(swif, a="Error", b="Error")
    swif.add("next", "-antecedent a")
    client, url = browser(swif), address("rules/add/")
    warned = confirm(client, url, then="abandon")
    assert "It abandons a job at its first failure. It takes 2 jobs with such a problem now." in text(warned)
    assert ("That leaves 1 job waiting for good" in text(warned), Rule.objects.exists()) == (True, False)
    assert "after its last retry. No job has" in text(
        client.get(url, {"then": "abandon", "max_attempts": 2, "exit_code": 9})
    )
    said = [text(client.post(url, hidden_fields(warned) | {"then": "abandon"}, follow=True)) for _ in range(2)]
    assert ("Added rule" in said[0], "Nothing was added" in said[1], Rule.objects.count()) == (True, True, 1)


def test_removing_a_rule_twice_is_no_error(swif):
    swif("create w")
    rule_id = swif("add-rule w -problems").pairs["id"]
    said = [text(browser(swif).post(address(f"rules/{rule_id}/remove/"), follow=True)) for _ in range(2)]
    assert (f"Removed rule {rule_id}" in said[0], f"no longer has rule {rule_id}" in said[1]) == (True, True)
