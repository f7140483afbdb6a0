import pytest
from playwright.sync_api import expect

from tests import wdls
from tests.e2e.dashboard import SHARED_SERVER, answer, press, visit
from tests.e2e.server import eventually

# Quicker tests show the same without a browser.
pytestmark = [*SHARED_SERVER, pytest.mark.slow]


def test_no_reload_sends_a_form_again(page, lab):
    def make():
        page.get_by_role("textbox", name="New token").fill("once")
        with page.expect_navigation():
            press(page, "Make token")

    def revoke():
        page.get_by_role("link", name="Revoke once").click()
        answer(page, "Revoke", "Revoked the token once.")
        page.reload()
        expect(page.locator("#secret").or_(page.get_by_role("link", name="Revoke once"))).to_have_count(0)

    page.goto(f"http://{lab.address}/profile/")
    make()
    expect(page.locator("#secret")).to_be_visible()
    revoke()
    make()
    # The form comes back refused, and would be accepted once that token has gone.
    make()
    expect(page.get_by_text("You have a token of that name.")).to_be_visible()
    revoke()


def test_wdl_runs_as_the_account_that_was_chosen(page, lab):
    assert lab.run("swifsite", "add-user production --delegate owner").returncode == 0
    (file := lab.directory / "chosen.wdl").write_text(wdls.document(wdls.workflow("")))
    page.goto(f"http://{lab.address}/submit/")
    form = page.locator("form", has_text="A file of jobs")
    form.get_by_label("Workflow file").set_input_files(file)
    form.get_by_label("Run as").select_option("production")
    press(form, "Read the file")
    press(page, "Add the run")
    expect(page.get_by_text("production has no login at the home site")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Submit a workflow")).to_be_visible()
    assert lab.run("swifsite", "shell -c", "User.objects.get(username='production').delete()").returncode == 0


def test_a_site_is_added_held_and_changed_under_a_live_job(page, lab):
    def save(**fields):
        for name, value in fields.items():
            page.locator(f"#id_{name}").fill(str(value))
        with page.expect_navigation():
            press(page, "Save and continue editing")

    page.goto(f"http://{lab.address}/admin/sites/site/add/")
    expect(page.get_by_label("Batch system")).to_have_value("")
    page.get_by_label("Batch system").select_option("local")
    save(name="annex", root=lab.directory / "annex", env=f"GATE={lab.directory}/gate")
    settings = page.url
    lab.swif2("create annexed -site annex")
    lab.swif2("add-job annexed -name first", 'touch "$GATE.reached"; until [ -e "$GATE" ]; do sleep 0.1; done')
    lab.swif2("add-job annexed -name second -antecedent first true")
    lab.swif2("run annexed")
    eventually((lab.directory / "gate.reached").exists)

    page.get_by_label("Batch system").select_option("slurm")
    save()
    expect(page.get_by_text("cannot change now: owner's workflow annexed has batch jobs there")).to_be_visible()
    page.get_by_label("Batch system").select_option("local")
    save(name="wing", root=lab.directory / "wing")
    assert page.url == settings

    hold = lab.client().post("holds/", site="wing", reason="new disks")
    visit(page, lab, "annexed", "Graph")
    expect(page.get_by_text("wing is held: new disks")).to_be_visible()
    lab.client().request("DELETE", f"holds/{hold['id']}/", {})
    (lab.directory / "gate").touch()
    lab.swif2("wait annexed")


def test_a_site_test_that_finds_no_login_leads_to_adding_one(page, lab):
    lab.configure(name="unvisited", batch="slurm", root="/unvisited", host="127.0.0.1", port=1)
    page.goto(f"http://{lab.address}/admin/sites/site/")
    page.get_by_role("link", name="unvisited", exact=True).click()
    settings = page.url
    press(page, "Test this site")
    page.get_by_role("link", name="Add a login at unvisited").click()
    expect(page.get_by_label("Site", exact=True)).to_have_value("unvisited")
    page.goto(settings.replace("change", "delete"))
    page.get_by_role("button", name="Yes").click()
    expect(page.get_by_text("was deleted successfully")).to_be_visible()
