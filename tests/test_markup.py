"""Results, commits and reports as HTML: complete, bounded, and inert."""

import dataclasses
from html.parser import HTMLParser

import pytest

from patchholmes.corpus.diff import parse_diff
from patchholmes.display._markup import commit_html, diff_html, link, remarks_html, report_html, result_body

NASTY = "</pre></td>\"'><img src=x onerror=alert(1)><script>alert(2)</script> $a$ \x1b[31m\ud800"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def commit(text="Escape names", files=1, lines=1):
    patch = f"@@ -1 +1 @@ {text}\n-old\n" + f"+{text}\n" * lines
    file = {"path": text, "old_path": f"old {text}", "added": lines, "deleted": 1, "text": patch}
    facts = {"author": text, "date": "2024-03-01", "parents": []}
    return {"id": "a" * 40, "message": f"{text}\n\n{text}", "files": [file] * files, **facts}


def result(text):
    candidate = dict.fromkeys(["rank", "subject", "date", "url"], text) | {"reasons": [text], "linked": True}
    member = dict.fromkeys(["commit", "role", "release", "subject", "reason"], text) | {"branches": [text]}
    check = dict.fromkeys(["name", "status", "detail"], text)
    return dict.fromkeys(["id", "description", "repo", "error", "reason"], text) | {
        "outcome": "abstained",
        "notes": [text],
        "releases": [text],
        "family": [member, member],
        "fix_set": [member, member],
        "possibly_also": [member],
        "lacking_branches": [{"branch": text, "verdict": text}],
        "candidates": [candidate | {"commit": "a" * 40}, candidate | {"commit": text}],
        "selection": {"reasoning": text, "stop_reason": text},
        "validation": {"verdict": text, "explanation": text, "checks": [check]},
    }


@pytest.mark.parametrize("text", [NASTY, "https://example.org/" + NASTY, "javascript:alert(1)", NASTY * 20])
def test_no_field_becomes_markup(text):
    data, change = result(text), commit(text)
    views = [commit_html(change), result_body(data, [change]), remarks_html(data)]
    for html in [*views, report_html(data, [change, change | {"id": text}])]:
        page = Page(html)
        assert not page.tags & {"img", "script"}
        assert not [name for name, _ in page.attributes if name.startswith("on") or name == "src"]
        assert all(value.startswith("https://") for name, value in page.attributes if name == "href")
        assert text[:19] in page.text
        assert "$" not in html and "\x1b" not in html and html.encode()


@pytest.mark.parametrize("url", ["JaVaScRiPt:x", " javascript:x", "data:text/html,x", "//example.org", None])
def test_only_web_addresses_are_links(url):
    assert link(url, "text") == "text"


def test_a_result_shows_what_an_analyst_needs():
    first = {"commit": "a" * 40, "rank": 1, "subject": "Escape names", "reasons": ["new in v2.1"]}
    family = [
        {"commit": "a" * 40, "role": "fix", "branches": ["main"], "release": "v2.1"},
        {"commit": "b" * 40, "role": "backport", "branches": ["1.x"], "release": "v1.9"},
        {"commit": "c" * 40, "role": "revert", "branches": ["1.x"], "release": None},
    ]
    candidates = [first | {"linked": True}, {"commit": "d" * 40, "subject": "Tidy", "reverted": True}]
    data = {"confidence": 0.834, "family": family, "candidates": candidates, "notes": ["A shallow clone."]}
    text = Page(result_body(data, [commit()])).text
    expected = ["83%", "new in v2.1", "linked by the advisory", "backport", "1.x", "v1.9", "c" * 12]
    assert all(part in text for part in [*expected, "reverted", "A shallow clone.", "+Escape names", "Tidy"])
    assert "not calibrated" in result_body(data | {"confidence": None}, [])
    assert "No candidates" in result_body({"candidates": []}, [])


def test_reasons_against_stand_apart():
    reasons = ["for: new in v2.1", "for: adds a check", "against: changes only docs"]
    text = Page(result_body({"candidates": [{"commit": "a" * 40, "reasons": reasons}]}, [])).text
    assert text.endswith("fornew in v2.1adds a checkagainstchanges only docs")


def test_changed_lines_that_look_like_headers_are_shown():
    (file,) = parse_diff("diff --git a/q b/q\n--- a/q\n+++ b/q\n@@ -1 +1 @@\n--- comment\n+++ counter\n")
    assert Page(diff_html(dataclasses.asdict(file)["text"])).text == "@@ -1 +1 @@\n--- comment\n+++ counter\n"


def test_a_huge_commit_makes_a_small_page_that_says_what_it_cut():
    html = commit_html(commit(files=3_000, lines=5_000))
    assert len(html) < 200_000 and "2,940 more files" in html and "more lines" in html
    assert "(1,000,001 characters)" in diff_html("@@ -0,0 +1 @@\n+" + "x" * 1_000_000)
