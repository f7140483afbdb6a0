import csv
import json
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from sites.shells.ssh import keys
from tests.e2e.browser import watched_page
from tests.e2e.dashboard import MARKUP, SHARED_SERVER, answer, failed, press, row, sign_in, states, visit
from tests.e2e.server import eventually

pytestmark = SHARED_SERVER


def test_a_failed_job_s_log_is_two_clicks_from_the_overview(page, lab):
    failed(lab, "clicks", [{"name": "a", "command": "echo before; echo 'Error: no calibration' >&2; exit 3"}])
    # It appears without a reload.
    row(page, "clicks").get_by_role("link", name="1 problem").click()
    page.get_by_role("link", name="Read its log").click()
    expect(page.get_by_role("log", name="stderr")).to_contain_text("Error: no calibration")
    expect(page.get_by_role("log", name="stdout")).to_contain_text("before")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download stdout").click()
    assert download.value.path().read_text() == "before\n"


@pytest.mark.slow
def test_each_action_on_jobs(page, lab):
    def once(name):
        return {"name": name, "command": f"mkdir {lab.directory}/{name} || exit 0; echo Error: flaky >&2; false"}

    late = {"name": "late", "command": "true", "inputs": [{"local": "in", "remote": "late.dat"}]}
    others = [
        {"name": name, "command": f"echo Error: {name} >&2; false"} for name in ("blessed", "mended", "lost", "gone")
    ]
    failed(lab, "actions", [once("flaky-1"), once("flaky-2"), late, *others])
    visit(page, lab, "actions", "Problems")

    press(page.locator(".cause", has_text="Error: flaky"), "Retry")
    answer(page, "Retry 2 jobs", "Retried 2 jobs.")

    press(row(page, "blessed"), "Bless")
    answer(page, "Bless 1 job", "Blessed blessed.")

    (lab.directory / "late.dat").touch()
    expect(row(page, "late").get_by_role("button")).to_have_text(["Resume", "Retry", "Modify", "Abandon"])
    press(row(page, "late"), "Resume")
    answer(page, "Resume 1 job", "Resumed late.")

    page.get_by_label("Tick mended").check()
    press(page.locator("#ticked"), "Modify")
    press(page.get_by_role("dialog"), "Modify 1 job")
    expect(page.get_by_role("dialog")).to_contain_text("Say what to change.")
    page.get_by_label("Memory: change").select_option("set to")
    page.get_by_label("Memory: amount").fill("1.5")
    page.get_by_text("Where and what it runs").click()
    page.get_by_label("Command").fill("echo one\necho two")
    answer(page, "Modify 1 job", "Modified mended.")

    page.get_by_label("Search by name").fill("o")
    page.keyboard.press("Enter")
    page.wait_for_url("**/?q=o")
    press(page.locator(".matching"), "Abandon")
    answer(page, "Abandon 2 jobs", "Abandoned 2 jobs.")

    expect(page.get_by_role("heading", name="actions finished")).to_be_visible()
    done = dict.fromkeys(["flaky-1", "flaky-2", "late", "blessed", "mended"], "done")
    assert states(lab, "actions") == done | {"lost": "abandoned", "gone": "abandoned"}
    assert json.loads(lab.swif2("show-job actions -name mended -display json"))["site_job_ram_bytes"] == 1_500_000_000

    visit(page, lab, "actions", "Jobs")
    page.get_by_label("State", exact=True).select_option("abandoned")
    page.wait_for_url("**/?state=abandoned")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert [each["name"] for each in csv.DictReader(download.value.path().read_text().splitlines())] == ["lost", "gone"]
    page.get_by_role("link", name="lost").click()
    press(page, "Rerun")
    answer(page, "Rerun 1 job", "Sent back lost.")
    # The new attempt's log takes the place of the old one's.
    expect(page.get_by_role("heading", name="stderr attempt 2")).to_be_visible()
    expect(page.get_by_role("log", name="stderr")).to_contain_text("Error: lost")


@pytest.mark.slow
def test_each_control_of_a_workflow(page, lab):
    lab.load([{"name": name, "command": "sleep 100"} for name in "ab"], "controls")
    visit(page, lab, "controls")
    press(page, "Limits")
    page.get_by_label("Attempts at once").fill("1")
    page.get_by_label("Priority", exact=True).select_option("+2")
    answer(page, "Save", "Saved the limits")
    expect(page.get_by_role("heading", name="controls suspended")).to_be_visible()
    expect(page.get_by_text("priority +2")).to_be_visible()

    press(page, "Run")
    expect(page.get_by_text("the limit of 1 concurrent attempts is reached")).to_be_visible()
    press(page, "Pause")
    page.get_by_label("Cancel the 1 job under way too").check()
    answer(page, "Pause", "1 job went back to pending")
    expect(page.get_by_role("link", name="2 pending")).to_be_visible()

    press(page, "Run")
    expect(page.get_by_role("link", name="1 running")).to_be_visible()
    visit(page, lab, "controls", "Jobs")
    page.get_by_label("Tick all on this page").check()
    press(page.locator("#ticked"), "Cancel")
    expect(page.get_by_role("dialog")).to_contain_text("It passes over 1 job")
    answer(page, "Cancel 1 job", "Cancelled a.")
    press(page, "Cancel all")
    answer(page, "Cancel 1 attempt", "stopped 1 attempt")
    assert states(lab, "controls") == {"a": "USER_CANCEL", "b": "USER_CANCEL"}

    press(page, "Share")
    page.get_by_label("Group").select_option("hall")
    answer(page, "Save", "controls is shared with hall.")

    visit(page, lab, "controls", "Problems")
    page.get_by_role("link", name="Make a rule for such problems").click()
    page.get_by_label("Then").select_option("abandon")
    expect(page.get_by_role("dialog")).to_contain_text("It abandons a job at its first failure. It takes 2 jobs")
    answer(page, "Add the rule", "Added rule")
    expect(page.get_by_role("heading", name="controls finished")).to_be_visible()
    visit(page, lab, "controls", "Rules")
    press(page, "Add a rule")
    page.get_by_label("SLURM_TIMEOUT").check()
    page.get_by_label("Time: change").select_option("multiply by")
    page.get_by_label("Time: amount").fill("2")
    page.get_by_label("Time at most: amount").fill("8")
    answer(page, "Add the rule", "Added rule")
    expect(page.get_by_text("-problems SLURM_TIMEOUT -time mult 2 -max-time 8h -then retry")).to_be_visible()
    page.get_by_role("button", name="Remove rule").first.click()
    expect(page.get_by_role("button", name="Remove rule")).to_have_count(1)

    press(page, "Delete")
    page.get_by_role("link", name="Go back").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    press(page, "Delete")
    answer(page, "Delete it and its 2 jobs", "Deleted controls.")
    assert "controls" not in lab.swif2("list")


@pytest.mark.slow
def test_a_refresh_keeps_the_ticks_and_the_focus_and_all_works_by_keyboard(page, lab):
    failed(lab, "keys", [{"name": name, "command": "false"} for name in "abc"])
    visit(page, lab, "keys", "Jobs")
    page.keyboard.press("/")
    expect(page.get_by_label("Search by name")).to_be_focused()
    for name in "ac":
        page.get_by_label(f"Tick {name}", exact=True).press("Space")
    lab.swif2("abandon-jobs keys b")
    expect(row(page, "b")).to_contain_text("abandoned")
    expect(page.locator("input[name=job]:checked")).to_have_count(2)
    expect(page.get_by_label("Tick c", exact=True)).to_be_focused()

    (bless := page.locator("#ticked").get_by_role("button", name="Bless")).press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    lab.swif2("run keys -max-concurrent 7")
    for _ in range(2):
        page.wait_for_event("requestfinished")
    page.keyboard.press("Escape")
    expect(bless).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Bless 2 jobs")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="keys finished")).to_be_visible()


def test_one_slow_reply_does_not_stop_the_refreshes_but_two_do(page):
    def asks_again_after_a_reply_that_takes(milliseconds):
        page.clock.fast_forward(milliseconds)
        before = page.evaluate("seen")
        # Playwright hands over a request only while it is being called.
        eventually(lambda: page.title() and waiting).pop().continue_()
        eventually(lambda: page.evaluate("seen.replies") > before["replies"])
        page.clock.run_for(2000)
        return page.evaluate("seen.requests") > before["requests"]

    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.reload()
    waiting = []
    page.route(page.url, lambda route: waiting.append(route))  # noqa: PLW0108 (Playwright takes no built-in)
    page.evaluate("""() => {
        window.seen = { requests: 0, replies: 0 };
        poller.addEventListener("htmx:beforeSend", () => seen.requests++);
        poller.addEventListener("htmx:afterRequest", () => seen.replies++);
    }""")
    page.clock.run_for(2000)
    assert [asks_again_after_a_reply_that_takes(each) for each in (8000, 0, 8000, 8000)] == [True, True, True, False]


@pytest.mark.slow
def test_a_refresh_while_the_space_bar_is_down_loses_no_tick(page, lab):
    lab.load([{"name": "a", "command": "true"}], "space")
    visit(page, lab, "space", "Jobs")
    (box := page.get_by_label("Tick a", exact=True)).focus()
    page.keyboard.down("Space")
    lab.swif2("add-job space -name b true")
    expect(page.get_by_role("link", name="Jobs 2")).to_be_visible()
    page.keyboard.up("Space")
    expect(row(page, "b")).to_be_visible()
    expect(box).to_be_checked()


@pytest.mark.slow
def test_ticks_work_without_scripts(chromium, lab):
    failed(lab, "plain", [{"name": name, "command": "false"} for name in "ab"])
    with watched_page(chromium, java_script_enabled=False) as page:
        visit(sign_in(page, lab), lab, "plain", "Problems")
        page.get_by_label("Tick b", exact=True).check()
        press(page.locator("#bulk"), "Abandon")
        press(page, "Abandon 1 job")
        expect(page.get_by_role("status")).to_have_text("Abandoned b.")


@pytest.mark.slow
def test_a_log_is_followed_as_it_grows(page, lab):
    gate = lab.directory / "gate"
    lab.load(
        [{"name": "a", "command": f"echo first; until [ -e {gate} ]; do sleep 0.1; done; echo; echo second"}], "tail"
    )
    lab.swif2("run tail")
    visit(page, lab, "tail", "Jobs")
    page.get_by_role("link", name="a", exact=True).click()
    expect(log := page.get_by_role("log", name="stdout")).to_contain_text("first")
    gate.touch()
    expect(page.get_by_role("heading", name="a done")).to_be_visible()
    expect(page.locator(".more")).to_have_count(0)
    assert log.text_content() == "first\n\nsecond\n"


@pytest.mark.slow
def test_a_file_is_uploaded_seen_and_created(page, lab):
    def upload(name, text):
        page.get_by_role("link", name="Submit").first.click()
        page.get_by_label("Workflow file").set_input_files(
            {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
        )
        press(page, "Read the file")

    upload("bad.json", '{"name": "up", "jobs": [{"name": "a"}]}')
    expect(page.locator(".errorlist")).to_contain_text("command")
    upload("dropped.jsub", "PROJECT: hall\nTRACK: debug\nCOMMAND: true\n")
    press(page, "Discard")
    upload("good.json", '{"name": "up", "jobs": [{"name": "greet", "command": ["echo hello"]}]}')
    expect(page.get_by_role("row", name="greet")).to_contain_text("echo hello")
    assert "up" not in lab.swif2("list").split()
    page.get_by_label("Run it at once").check()
    press(page, "Create the workflow")
    expect(page.get_by_role("heading", name="up finished")).to_be_visible()
    assert "dropped" not in lab.swif2("list")


@pytest.mark.slow
def test_a_site_is_held_and_released_in_the_viewer_s_time_zone(chromium, lab):
    with watched_page(chromium, timezone_id="Asia/Kolkata") as page:
        sign_in(page, lab).goto(f"http://{lab.address}/sites/")
        press(page.get_by_role("region", name="local"), "Hold")
        page.get_by_label("Reason").fill("new disks")
        answer(page, "Hold the site", "local is held.")
        lab.load([{"name": "a", "command": "true"}], "held")
        lab.swif2("run held")
        eventually(lambda: "local is held by owner: new disks" in lab.swif2("diagnose held"))
        press(page, "Release")
        lab.swif2("wait held")

        day = (datetime.now(ZoneInfo("Asia/Kolkata")) + timedelta(days=2)).date()
        press(page.get_by_role("region", name="local"), "Hold")
        page.get_by_label("Reason").fill("upgrade")
        page.get_by_label("From").fill(f"{day}T08:00")
        page.get_by_label("Until").fill(f"{day}T12:00")
        answer(page, "Hold the site", "local will be held.")
        expect(page.locator(".hold time").first).to_have_text(f"{day} 08:00:00")
        expect(page.locator(".hold time").first).to_have_attribute("datetime", f"{day}T02:30:00+00:00")
        press(page, "Call off")
        expect(page.locator(".hold")).to_have_count(0)

        page.get_by_role("link", name="Messages").click()
        expect(page.get_by_role("row", name="owner released local")).to_have_count(2)
        page.get_by_role("link", name="Loops and queues").click()
        expect(page.get_by_role("row", name="dispatch owner at local")).to_contain_text(re.compile(r"idle|in a pass"))
        press(page, "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@pytest.mark.slow
def test_failed_transfers_are_resumed_and_their_rate_is_drawn(page, lab):
    jobs = [{"name": name, "command": "true", "inputs": [{"local": "in", "remote": f"{name}.raw"}]} for name in "abc"]
    failed(lab, "moves", jobs)
    for name in "abc":
        (lab.directory / f"{name}.raw").write_bytes(bytes(5000))
    visit(page, lab, "moves")
    page.get_by_role("link", name="transfers").click()
    press(row(page, "a"), "Resume")
    answer(page, "Resume 1 job", "Resumed a.")
    press(page, "Resume all that failed")
    answer(page, "Resume 2 jobs", "Resumed 2 jobs.")
    page.get_by_role("link", name="3 done in an hour").click()
    expect(page.get_by_role("heading", name="3 transfers 15 kB")).to_be_visible()
    expect(page.locator("[data-plot=rate] .trace path").first).to_be_attached()


@pytest.mark.slow
def test_a_key_is_uploaded_in_the_dialog_and_its_public_half_is_copied(page, lab):
    def upload(text):
        page.get_by_label("or its file").set_input_files({"name": "id", "mimeType": "", "buffer": text.encode()})
        press(page.get_by_role("dialog"), "Add the login")

    pair = keys.new_pair("")
    lab.configure(name="far", batch="slurm", root="/scratch", host="127.0.0.1", port=1)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"http://{lab.address}/logins/")
    press(page, "Add a login")
    page.get_by_label("Your Unix name there").fill("alice")
    expect(page.get_by_label("Private key")).to_be_hidden()
    page.get_by_label("Use a key that I have").check()
    upload(pair.public)
    expect(page.get_by_role("dialog")).to_contain_text("this is a public key")
    upload(pair.private)
    press(card := page.get_by_role("region", name="owner at far"), "Copy")
    expect(card.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == pair.public
    press(card, "Test")
    expect(page.get_by_role("status")).to_contain_text("The login at far does not work")
    press(card, "Remove")
    answer(page, "Remove the login", "Removed the login at far.")


@pytest.mark.slow
def test_the_theme_is_switched_and_kept_and_a_phone_needs_no_sideways_scrolling(page, lab):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    press(page, "Switch between light and dark")
    page.reload()
    assert background() != light
    page.set_viewport_size({"width": 360, "height": 740})
    tabs = ["", "problems/", "jobs/", "graph/", "history/", "rules/"]
    files = ["transfers/?state=done", "staged/", "tape/", "logins/", "logins/health/"]
    for path in ["", "jobs/3/", "sites/", "loops/", "submit/", *files, *(f"workflows/1/{tab}" for tab in tabs)]:
        page.goto(f"http://{lab.address}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


@pytest.mark.slow
def test_each_plot_is_drawn_with_data_and_markup_stays_text(page, lab):
    lab.swif2("wait", MARKUP, code=1)
    for path, count in [
        ("trends/", 12),
        ("trends/?site=local", 11),
        ("trends/?user=owner", 10),
        ("workflows/1/trends/", 9),
    ]:
        page.goto(f"http://{lab.address}/{path}")
        expect(page.locator("[data-plot]")).to_have_count(count)
        for plot in page.locator("[data-plot]").all():
            expect(plot.locator(".cartesianlayer .trace path").first).to_be_attached(timeout=45_000)
            assert plot.evaluate(
                "plot => plot.data.some(trace => trace[trace.orientation ? 'x' : 'y'].some(Boolean))"
            ) or (
                # Jobs that start within the second of their submission have waited for no time.
                plot.get_attribute("data-plot") == "wait"
            )
    page.goto(f"http://{lab.address}/trends/")
    expect(page.locator("[data-plot=workflows] .ytick text", has_text=MARKUP[:27])).to_have_count(1)
    page.get_by_role("link", name="Year").click()
    expect(page.locator("[data-plot=outcomes] .trace path").first).to_be_attached()

    for path in ["", "problems/", "jobs/", "graph/", "history/?q=fail", "tags/"]:
        page.goto(f"http://{lab.address}/workflows/1/{path}")
        expect(page.locator("#live, #live-more").filter(has_text=MARKUP[:24]).first).to_be_visible()
        expect(page.locator("main img, main a[href='/x']")).to_have_count(0)
    page.goto(f"http://{lab.address}/workflows/1/graph/")
    page.locator(".node", has_text=MARKUP).click()
    page.get_by_role("row").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("log", name="stderr")).to_have_text(MARKUP)
