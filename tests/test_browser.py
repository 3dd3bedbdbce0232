"""\"Be the agent\" and the workbench, driven in real JupyterLab under Chromium."""

import json

import pytest
from jupyter_lab import CHROMIUM, open_lab
from playwright.sync_api import expect

import patchholmes as ph

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
NASTY = r"<img src=x onerror='window.ran=1'> $a^2$ and \(b\)"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("lab"), width=1280) as opened:
        yield opened


def click(widget, name, then):
    widget.get_by_role("button", name=name, exact=True).click()
    expect(widget).to_contain_text(then)


def choose(widget, menu, commit):
    control = widget.get_by_label(menu, exact=True)
    control.select_option(control.locator("option", has_text=commit[:12]).get_attribute("value"))


def test_be_the_agent(lab):
    fix = ph.practice().cases[17].fix_commits[0]
    (game,) = lab.run("agent", "from patchholmes.display import widgets\nwidgets.be_the_agent()")
    expect(game.get_by_role("button", name="read_commit")).to_be_disabled()
    click(game, "list_candidates", then="1 of 15")
    choose(game, "Commit", fix)
    click(game, "read_commit", then=f"commit {fix}")
    click(game, "read_file_diff", then="3 of 15")
    game.get_by_label("Reasoning").fill("It adds the missing check.")
    expect(game).not_to_contain_text("The fix:")
    click(game, "submit_answer", then="You found the fix.")
    expect(game.get_by_role("row", name="You 1 1.00")).to_be_visible()
    click(game, "Start again", then="0 of 15")


def test_the_workbench_keeps_verdicts_across_a_restart(lab):
    practice = ph.practice()
    lines = [ph.find(case.advisory, practice.path).to_dict() for case in practice.cases[:3]]
    lines.sort(key=lambda line: -line["confidence"])
    surest, _, least = lines
    surest["description"] = NASTY
    first, second, third = (candidate["commit"] for candidate in surest["candidates"][:3])
    (lab.folder / "run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    shown = f"ph.find({'upload ' + NASTY!r}, ph.practice().path)"
    bench, result = lab.run("workbench", "import patchholmes as ph\nph.explore('run.jsonl')", shown)

    expect(bench.locator("b", has_text=least["id"])).to_be_visible()
    bench.get_by_label("Queue").select_option(index=2)
    expect(bench.locator(".ph", has_text=NASTY)).to_be_visible()
    expect(bench.get_by_label("Queue")).to_have_js_property("selectedIndex", 2)
    expect(result).to_contain_text(NASTY)

    choose(bench, "Compare with", third)
    left, right = (bench.locator(".ph-card", has_text=commit[:12]) for commit in (first, third))
    expect(right).to_be_visible()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert all(cell.bounding_box()["width"] > 300 for cell in bench.locator("td.ph-wide").all())
    reject = bench.get_by_role("button", name="Reject").element_handle()
    reject.click()
    reject.wait_for_element_state("hidden")  # the next commit has buttons of its own
    expect(bench.get_by_role("button", name="Reject")).to_be_focused()
    click(bench, "Accept", then="1 of 3 reviewed")
    expect(bench.get_by_role("button", name="Accept", exact=True)).to_be_focused()
    click(bench, "Export OSV", then=f'"fixed": "{second}"')
    click(bench, "Save report", then=f"Saved {surest['id']}.html")
    assert lab.page.evaluate("window.ran") is None and lab.page.locator("mjx-container").count() == 0

    lab.restart()
    expect(bench).to_contain_text("1 of 3 reviewed")
    click(bench, "Previous", then="rejected")
    bench.get_by_role("listbox").select_option(index=1)
    expect(bench.locator(".ph-card", has_text=second[:12])).to_contain_text("accepted")
    assert [case.fix_commits for case in ph.load_cases(lab.folder / "run.verdicts.jsonl")] == [(second,)]

    report, requests = lab.page.context.browser.new_page(), []
    report.on("request", lambda request: requests.append(request.url))
    report.goto((lab.folder / f"{surest['id']}.html").as_uri())
    expect(report.locator("body")).to_contain_text(NASTY)
    assert requests == [report.url]


SLOW = """
import pathlib, time
import patchholmes as ph
from patchholmes.corpus.case import Case

def newest(advisory, repository):
    while pathlib.Path("hold").exists():
        time.sleep(0.05)
    return repository.commits.tail(6)[["commit"]].assign(score=range(6, 0, -1), rank=range(1, 7))

project = ph.practice()
ph.explore(project.cases[:2], project.path, retriever=newest, verdicts="meant.jsonl")
"""
NOTE_A_REFUSAL = """bench => new MutationObserver(() => {
    if (bench.textContent.includes("Nothing was recorded: the page changed")) bench.dataset.refused = "yes";
}).observe(bench, {childList: true, subtree: true})"""


def test_the_workbench_records_only_what_was_meant(lab):
    (bench,) = lab.run("meant", SLOW)
    listing, file = bench.get_by_role("listbox"), lab.folder / "meant.jsonl"

    def on(rank):
        expect(bench.locator(".ph-card", has_text=f"rank {rank}")).to_be_visible()
        expect(listing).to_have_js_property("selectedIndex", rank - 1)
        return bench.locator(".ph-card", has_text=f"rank {rank}").locator("code").first.inner_text()

    on(1)
    listing.locator("option").first.click()
    for key, rank in [("ArrowDown", 2), ("ArrowDown", 3), ("ArrowUp", 2)]:
        lab.page.keyboard.press(key)
        second = on(rank)

    old = bench.get_by_role("button", name="Reject").element_handle()
    old.scroll_into_view_if_needed()
    old.click()
    on(3)
    old.wait_for_element_state("hidden")
    lab.page.mouse.down(click_count=2)  # a double click whose second half meets the next commit's button
    lab.page.mouse.up(click_count=2)
    bench.get_by_label("Other commit").fill("0123456789")
    click(bench, "Accept", then="Nothing was recorded: Other commit")
    before = file.read_text()
    line = json.loads(before)
    assert ([commit[:12] for commit in line["rejected_commits"]], line["fix_commits"]) == ([second], [])

    (lab.folder / "hold").touch()
    bench.get_by_label("Other commit").fill("")
    click(bench, "Next", then="Opening")
    # "Opening" moves the buttons, so a pointer could miss. And a later redraw could replace the notice.
    bench.evaluate(NOTE_A_REFUSAL)
    bench.get_by_role("button", name="Accept", exact=True).dispatch_event("click")
    (lab.folder / "hold").unlink()
    expect(bench).to_have_attribute("data-refused", "yes")
    assert file.read_text() == before

    bench.get_by_label("Advisory").press_sequentially("An upload escapes its folder.")
    lab.page.keyboard.press("Enter")
    expect(bench).to_contain_text("0 of 3 reviewed")
    expect(bench.locator(".ph", has_text="An upload escapes its folder.")).to_be_visible()
    bench.get_by_label("Other commit").fill(ph.practice().cases[0].fix_commits[0])
    lab.page.keyboard.press("Enter")
    click(bench, "Accept all 2 commits", then="1 of 3 reviewed")
    click(bench, "Save report", then="Saved TEXT-")

    phone = lab.page.context.browser.new_page(viewport={"width": 375, "height": 700})
    phone.goto(next(lab.folder.glob("TEXT-*.html")).as_uri())
    assert phone.evaluate("document.documentElement.scrollWidth") == 375
    assert min(cell.bounding_box()["width"] for cell in phone.locator("td.ph-wide").all()) > 300
