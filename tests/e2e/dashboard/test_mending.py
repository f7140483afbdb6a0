"""A failure is mended with what its pages name and offer."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.dashboard import SHARED_SERVER, answer, press, row, visit
from tests.tasks import document, job, script, task

pytestmark = SHARED_SERVER


def run(lab, name, *parts):
    (lab.directory / f"{name}.xml").write_text(document(*parts, name=name))
    lab.pipeline(f"load {name}.xml")
    lab.pipeline(f"createStream {name}")
    lab.swif2("wait", name, code=1)


def test_a_reason_leads_to_the_control_that_it_names(page, lab):
    lab.load([{"name": "a", "command": "true"}], "worded")
    lab.swif2("run worded -joblimit 0")
    visit(page, lab, "worded")
    expect(page.locator(".reasons")).to_contain_text("the job limit of 0 is reached; raise it in Limits")
    page.locator(".reasons").get_by_role("link", name="Limits").click()
    page.get_by_label("Job limit").fill("")
    answer(page, "Save", "Saved the limits")
    expect(page.get_by_role("heading", name="worded finished")).to_be_visible()


@pytest.mark.slow
def test_a_new_argument_and_a_mended_command_both_hold(page, lab):
    split = job("split", "pipelineCreateStream part 0 GAIN=0", creates="part")
    run(lab, "Mended", split, task("part", job("work", "tset ${GAIN} = 2")))
    dialog = page.get_by_role("dialog")
    visit(page, lab, "Mended-1.0", "Problems")
    press(row(page, "part.work[0.0]"), "Modify")
    page.get_by_text("Where and what it runs").click()
    page.get_by_label("Command").fill("test 0 = 2")
    answer(page, "Modify 1 job", "Modified")
    lab.swif2("wait Mended", code=1)

    page.get_by_role("link", name="Mended(1.0)").click()
    page.get_by_role("link", name=re.compile("^Streams")).first.click()
    page.get_by_role("row").get_by_role("link", name="0", exact=True).click()
    page.wait_for_load_state()
    press(page, "Roll back")
    dialog.get_by_role("link", name="Only what failed").click()
    expect(dialog).to_contain_text("part.work[0.0] keeps its modified command")
    dialog.get_by_label("New arguments").fill("GAIN=2")
    press(dialog, "Roll back")
    expect(dialog).to_contain_text("part[0.0] takes the new GAIN in place of its own")
    expect(dialog).to_contain_text("with the new values: test 2 = 2")
    answer(page, "Roll back", "Rolled back")
    expect(page.get_by_role("heading", name="Mended[0] SUCCESS")).to_be_visible()


@pytest.mark.slow
def test_a_scriptlet_is_offered_memory_and_time(page, lab):
    run(lab, "Scripted", script("divide", "1 / 0"))
    visit(page, lab, "Scripted-1.0", "Problems")
    press(row(page, "divide[0]"), "Modify")
    expect(page.get_by_role("dialog")).to_contain_text("takes only memory and time")
    expect(page.get_by_role("dialog").get_by_label(re.compile("Command|Cores|Partition"))).to_have_count(0)
    page.get_by_label("Time: change").select_option("multiply by")
    page.get_by_label("Time: amount").fill("2")
    answer(page, "Modify 1 job", "Modified divide[0].")
