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
    with open_lab(tmp_path_factory.mktemp("lab")) as opened:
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
    click(bench, "Reject", then="1 of 3 reviewed")
    click(bench, "Accept", then="accepted")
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
