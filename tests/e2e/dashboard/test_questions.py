"""Questions that are left open, answered twice, or answered over a network that drops."""

import pytest
from playwright.sync_api import expect

from tests.e2e.dashboard import SHARED_SERVER, answer, failed, press, row, sign_in, states, visit
from tests.e2e.server import eventually
from tests.tasks import document, job, script

pytestmark = SHARED_SERVER


def until_released(lab, name):
    return f"until [ -e {lab.directory}/{name}.go ]; do sleep 0.2; done"


def release(lab, *names):
    for name in names:
        (lab.directory / f"{name}.go").touch()


def test_a_question_that_was_left_open_reaches_no_other_job(page, lab):
    names = [f"r_{number}" for number in range(1, 5)]
    lab.load([{"name": name, "command": until_released(lab, name)} for name in names], "left open")
    lab.swif2("run -max-concurrent 2", "left open")
    try:
        visit(page, lab, "left open", "Jobs")
        page.goto(f"{page.url}?state=running")
        expect(row(page, "r_1").or_(row(page, "r_2"))).to_have_count(2)
        press(page.locator("#bulk"), "Abandon")
        expect(page.get_by_role("dialog")).to_contain_text("Abandon 2 jobs?")
        release(lab, "r_1", "r_2")
        eventually(lambda: page.request.get(page.url).text().count('">r_4</a>'))
        press(page.get_by_role("dialog"), "Abandon 2 jobs")
        expect(page.get_by_role("dialog")).to_contain_text("Nothing was done")
    finally:
        release(lab, *names)
    lab.swif2("wait", "left open")
    assert set(states(lab, "left open").values()) == {"done"}


def test_a_rollback_keeps_its_arguments_and_asks_again_when_it_reaches_further(page, lab):
    register = script("b", "datacatalog.registerDataset('RAW', '/grown/r1', '/data/r1.dat')", after="a")
    (lab.directory / "grown.xml").write_text(document(job("a", until_released(lab, "grown")), register, name="Grown"))
    lab.pipeline("load grown.xml")
    lab.pipeline("createStream Grown")
    page.goto(f"http://{lab.address}/tasks/")
    page.get_by_role("link", name="Grown", exact=True).click()
    page.goto(f"{page.url}streams/")
    page.get_by_role("link", name="0", exact=True).first.click()
    expect(page.locator("#live-head")).to_contain_text("RUNNING")
    press(page.locator("#live-head"), "Roll back")
    (dialog := page.get_by_role("dialog")).get_by_label("New arguments").fill("X=1")
    dialog.get_by_role("link", name="Only what failed").click()
    expect(dialog).to_contain_text("Nothing has failed there")
    dialog.get_by_role("link", name="Everything").click()
    expect(dialog).to_contain_text("No dataset is touched")
    release(lab, "grown")
    lab.swif2("wait Grown")
    press(dialog, "Roll back")
    expect(dialog).to_contain_text("1 dataset marked as superseded")
    expect(dialog.get_by_label("New arguments")).to_have_value("X=1")
    answer(page, "Roll back", "Rolled back: 2 jobs reset.")


def test_what_was_typed_outlives_a_dropped_network_and_the_message_is_exact(chromium, lab):
    failed(lab, "dropped", [{"name": "a", "command": "false", "ram_bytes": 10**9}, {"name": "b", "command": "false"}])
    # Not a watched page, since the browser logs each request that fails.
    with chromium.new_context() as context:
        visit(page := sign_in(context.new_page(), lab), lab, "dropped", "Problems")
        press(page.locator(".cause"), "Modify")
        (dialog := page.get_by_role("dialog")).locator("[name=ram_bytes_0]").select_option("mult")
        dialog.locator("[name=ram_bytes_1]").fill("2")
        context.set_offline(True)
        press(dialog, "Modify 2 jobs")
        expect(dialog.get_by_role("alert")).to_contain_text("The server did not answer")
        context.set_offline(False)
        answer(page, "Modify 2 jobs", "Modified a. There was nothing to multiply for 1 job.")


def test_a_rule_from_a_coloured_line_says_what_it_takes_fires_and_is_removed_by_a_double_click(page, lab):
    command = r"printf '\033[31mError\033[0m:\tthe  map is locked\n' >&2; false"
    failed(lab, "coloured", [{"name": name, "command": command} for name in "ab"])
    lab.swif2("add-rule coloured -problems SLURM_TIMEOUT")
    visit(page, lab, "coloured", "Problems")
    page.get_by_role("link", name="Make a rule for such problems").click()
    (dialog := page.get_by_role("dialog")).get_by_label("Then").select_option("abandon")
    expect(dialog).to_contain_text("It abandons a job at its first failure. It takes up to 2 jobs")
    answer(page, "Add the rule", "Added rule")
    eventually(lambda: set(states(lab, "coloured").values()) == {"abandoned"})

    visit(page, lab, "coloured", "Rules")
    page.get_by_role("button", name="Remove rule").first.dblclick(delay=60)
    expect(page.get_by_role("status").filter(has_text="Removed rule")).to_be_visible()
    expect(page.get_by_role("button", name="Remove rule")).to_have_count(1)


@pytest.mark.slow
def test_a_site_with_a_second_hold_is_not_said_to_be_released(page, lab):
    lab.configure(name="twice", batch="local", root=str(lab.directory / "twice"))
    for reason in ("disks", "cooling"):
        lab.client().post("holds/", site="twice", reason=reason)
    page.goto(f"http://{lab.address}/sites/")
    for said in ("twice is still held", "Released twice"):
        page.get_by_role("button", name="Release").first.click()
        expect(page.get_by_role("status").filter(has_text=said)).to_be_visible()
