"""The pages pass axe, and a failure can be resolved with the keyboard alone."""

import re
from importlib.resources import files
from itertools import product
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.e2e.browser import watched_page
from tests.e2e.dashboard import SHARED_SERVER, failed, sign_in, states
from tests.e2e.server import eventually
from tests.tasks import document, fan_out, job, script, task

pytestmark = SHARED_SERVER

AXE = files("axe_playwright_python").joinpath("axe.min.js").read_text()
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
LOOKS = list(product(["light", "dark"], [WIDE, NARROW]))
# Whether the focus has reached the target, and what has it if that does not show.
FOCUS = """target => {
    const it = document.activeElement, box = it.getBoundingClientRect(), style = getComputedStyle(it);
    const shows = style.outlineStyle !== "none" && box.width > 1 && box.top < innerHeight && box.bottom > 0;
    return [it === target, shows ? "" : it.outerHTML.slice(0, 200)];
}"""
TASK = document(
    job("split", fan_out("part", 2), creates="part"),
    script("note", 'datacatalog.registerDataset("D", "/Axe/g:one", "/data/one")'),
    job("merge", after="part.work"),
    task("part", job("work", "(( PIPELINE_STREAM ))")),
    name="Axe",
)
WDL = """version 1.0
workflow axe { scatter (n in [0, 1]) { call ends { input: code = n } } output { Array[File] all = ends.out } }
task ends { input { Int code } command <<< echo ~{code}; exit ~{code} >>> output { File out = stdout() } }
"""


def findings(page, looks):
    """All but the minor ones."""
    page.wait_for_load_state()
    expect(page.locator(".unread:visible")).to_have_count(0)
    page.evaluate(AXE)
    found = []
    for scheme, size in looks:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        violations = page.evaluate("axe.run({resultTypes: ['violations']}).then(all => all.violations)")
        found += [
            f"{each['id']} at {page.url}, {scheme}, {size['width']} wide: {each['nodes'][0]['html'][:200]}"
            for each in violations
            if each["impact"] != "minor"
        ]
    page.set_viewport_size(WIDE)
    return found


def address(page, name):
    return page.get_by_role("main").get_by_role("link", name=name, exact=True).first.get_attribute("href")


@pytest.fixture(scope="module")
def plain(lab):
    """A workflow with jobs in most states."""
    (lab.directory / "axe.in").write_text("new")
    (lab.directory / "axe.out").write_text("old")
    moved = {"inputs": [{"local": "in", "remote": "axe.in"}], "outputs": [{"local": "out", "remote": "axe.out"}]}
    jobs = [
        {"name": "good", "command": "cp in out", "tags": [{"name": "run", "value": "7"}], **moved},
        {"name": "bad", "command": "seq 200; echo 'Error: no calibration' >&2; exit 3", "ram_bytes": 10**9},
        {"name": "unfed", "command": "true", "inputs": [{"local": "in", "remote": "axe.missing"}]},
        {"name": "later", "command": "true", "antecedents": ["bad"]},
    ]
    failed(lab, "axe", jobs)
    lab.swif2("add-rule axe -problems SLURM_TIMEOUT -time mult 2")
    (lab.directory / "axe.in").write_text("newer")
    return "axe"


def test_the_main_pages_pass_axe(page, lab, plain):
    home, looks = address(page, plain), [("light", WIDE), ("dark", NARROW)]
    found = findings(page, looks)
    for path in [home, f"{home}jobs/", f"{home}problems/"]:
        page.goto(f"http://{lab.address}{path}")
        found += findings(page, looks)
    page.get_by_role("link", name="Read its log").click()
    found += findings(page, looks)
    page.get_by_role("button", name="Modify").click()
    page.get_by_text("Where and what it runs").click()
    assert found + findings(page, looks) == []


@pytest.fixture(scope="module")
def everything(lab, plain):
    (lab.directory / "axe.xml").write_text(TASK)
    (lab.directory / "axe.wdl").write_text(WDL)
    lab.pipeline("load axe.xml")
    lab.pipeline("createStream Axe -D GAIN=2")
    assert lab.run("swif2", "add-wdl axe-wdl -wdl axe.wdl -on-host").returncode == 0
    lab.swif2("run axe-wdl")
    for name in ("Axe", "axe-wdl"):
        lab.swif2("wait", name, code=1)
    return [plain, "Axe-1.0", "axe-wdl"]


@pytest.mark.slow
def test_every_page_and_question_passes_axe_in_both_themes_and_widths(chromium, lab, everything):
    def kind(text):
        return re.sub(r"\d+", "N", text)

    def look_through(paths, within):
        """One page of each kind that links lead to, and each question once."""
        seen = {kind(path) for path in paths}
        for path in paths:
            page.goto(f"http://{lab.address}{path}")
            found.extend(findings(page, LOOKS))
            links = page.locator("a[href^='/']").evaluate_all("all => all.map(a => a.getAttribute('href'))")
            for link in (urlsplit(each).path for each in links):
                if re.fullmatch(within, link) and kind(link) not in seen:
                    seen.add(kind(link))
                    paths.append(link)
            buttons = page.locator("main form[hx-get] button:visible")
            for name in dict.fromkeys(buttons.all_inner_texts()):
                if (name, within) not in asked:
                    asked.add((name, within))
                    buttons.filter(has_text=name).first.click()
                    expect(page.get_by_role("dialog")).to_be_visible()
                    page.locator("dialog details").evaluate_all("all => all.forEach(each => each.open = true)")
                    found.extend(findings(page, LOOKS))
                    page.keyboard.press("Escape")
        return seen

    found, asked = [], set()
    with watched_page(chromium) as page:
        page.goto(f"http://{lab.address}/")
        found += findings(page, LOOKS)
        sign_in(page, lab)
        homes = [address(page, name) for name in everything]
        own = r"|/(jobs|attempts|streams)/\d+/|/tasks/\d+/(\w+/)?"
        tabs = [r"(\w+/)?", "(problems/)?", "(jobs|graph|timeline|inputs|outputs|source)/"]
        seen = [look_through([home], home + some + own) for home, some in zip(homes, tabs, strict=True)]
        seen.append(
            look_through(
                ["/", "/pools/", "/catalog/datasets/1/"],
                r"/(?!admin|api|workflows|attempts|streams|jobs/\d|tasks/\d).*/",
            )
        )
    assert found == []
    assert {"/workflows/N/kept/", "/attempts/N/", "/streams/N/", "/logins/"} <= set().union(*seen)


def test_a_failure_is_found_and_resolved_by_keyboard_alone(page, lab):
    def tab_to(target):
        expect(target).to_be_visible()
        page.wait_for_load_state()
        for presses in range(1, 300):
            page.keyboard.press("Tab")
            arrived, unseen = target.evaluate(FOCUS)
            assert not unseen
            if arrived:
                return presses
        pytest.fail("Tab does not lead there")

    def use(target, key="Enter"):
        tab_to(target)
        page.keyboard.press(key)

    failed(lab, "keyboard", [{"name": name, "command": f"echo Error: {name} >&2; false"} for name in ("one", "two")])
    dialog, cause = page.get_by_role("dialog"), page.locator(".cause", has_text="Error: one")
    use(page.get_by_role("row").filter(has_text="keyboard").get_by_role("link", name="2 problems"))
    use(modify := cause.get_by_role("button", name="Modify"), "Space")
    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    expect(modify).to_be_focused()
    page.keyboard.press("Enter")
    use(dialog.get_by_text("Where and what it runs"))
    tab_to(dialog.get_by_label("Command"))
    page.keyboard.press("Control+A")
    page.keyboard.type("echo mended")
    use(dialog.get_by_role("button", name="Modify 1 job"))
    expect(page.get_by_role("status").filter(has_text="Modified one.")).to_be_visible()
    # The button is gone with its cause. The next one is near, and not beyond the page's whole heading.
    expect(cause).to_have_count(0)
    assert tab_to(page.locator(".cause").get_by_role("button", name="Bless")) < 12
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("button", name="Bless 1 job")).to_be_focused()
    page.keyboard.press("Enter")
    eventually(lambda: page.title() and states(lab, "keyboard") == {"one": "done", "two": "done"})
