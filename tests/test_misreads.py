"""Files that once were read wrongly in silence."""

import json

import openpyxl
import pytest

from patchholmes._advisories.records import load_advisory
from patchholmes.errors import InputError, PatchHolmesWarning
from patchholmes.evaluate import cases as case_lists
from patchholmes.evaluate.cases import load_cases, save_cases

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
A, B = "a1" * 20, "b2" * 20


@pytest.fixture
def saved(tmp_path):
    def save(content, name="cases.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("first", ["description,title", "title,description"])
@pytest.mark.parametrize("text", ["### Impact\nA path escapes.", "# A path escapes"])
def test_a_markdown_heading_is_no_comment(saved, tmp_path, first, text):
    file = saved(f'{first},id,repo\n# a comment\n"{text}","{text}",X-1,acme/shelf\n')
    book = openpyxl.Workbook()
    for row in [[*first.split(","), "id", "repo"], ["# a comment"], [text, text, "X-1", "acme/shelf"]]:
        book.active.append(row)
    book.save(tmp_path / "cases.xlsx")
    for source in (file, tmp_path / "cases.xlsx"):
        assert [(case.id, case.advisory.description) for case in load_cases(source)] == [("X-1", text)]


def test_a_row_can_still_be_commented_out(saved):
    file = saved("id,repo,description\n# X-1,acme/shelf,Old.\nX-2,acme/shelf,New.\n")
    assert [case.id for case in load_cases(file)] == ["X-2"]


@pytest.mark.parametrize(
    "content",
    [
        f"id,repo,description,commit,fix_commits\nX-1,a/b,One.,{B},{A}\nX-2,a/b,Two.,{B},\n",
        f"id,repo,description,commit,fix_commits\nX-1,a/b,One.,{B},{A}\nX-2,a/b,Two.,{B}\n",
        json.dumps(
            [
                {"id": "X-1", "repo": "a/b", "description": "One.", "commit": B, "patch": A},
                {"id": "X-2", "repo": "a/b", "description": "Two.", "commit": B},
            ]
        ),
    ],
)
def test_the_answer_key_is_one_column(saved, tmp_path, content):
    with pytest.warns(PatchHolmesWarning, match="'commit' is not used"):
        cases = load_cases(saved(content))
        save_cases(cases, tmp_path / "again.jsonl")
        assert load_cases(tmp_path / "again.jsonl") == cases
        joined = load_cases([saved("id\trepo\nX-1\ta/b\nX-2\ta/b\n", "ids.tsv"), saved(content)])
    assert [case.fix_commits for case in cases] == [case.fix_commits for case in joined] == [(A,), ()]


def test_the_id_is_one_column(saved):
    head = "id,cve,repo,description\n"
    mixed = saved(f"{head}7,CVE-2099-0001,a/b,One.\n7b,CVE-2099-0002,a/b,Two.\n")
    assert [case.id for case in load_cases(mixed)] == ["7", "7b"]
    with pytest.raises(InputError, match="row 3: There is no id"):
        load_cases(saved(f"{head}1,CVE-2099-0001,a/b,One.\n2,,a/b,Two.\n"))


def test_a_local_path_is_found_in_the_preferred_column(saved, tmp_path):
    (tmp_path / "clones/shelf/.git").mkdir(parents=True)
    [case] = load_cases(
        saved("id,repo,repo_url,description\nX-1,clones/shelf,https://example.org/a/b,One.\n")
    )
    assert case.repo == str(tmp_path / "clones/shelf")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "上传功能存在路径遍历漏洞，攻击者可以读取任意文件。"),
        ("cp932", "アップロード機能にパストラバーサルの脆弱性があります。"),
        ("cp1251", "Обход пути позволяет прочитать любой файл."),
        ("cp949", "경로 탐색 취약점이 있습니다"),
        ("cp1252", "it’s bad"),
        ("cp1252", "Die Größe wird nicht geprüft"),
    ],
)
def test_a_legacy_encoding_is_guessed_aloud(saved, encoding, text):
    with pytest.warns(PatchHolmesWarning, match=r"cases\.csv is not valid UTF-8"):
        [case] = load_cases(saved(f"id,repo,description\nX-1,a/b,{text}\n".encode(encoding)))
    with pytest.warns(PatchHolmesWarning, match=r"a\.txt is not valid UTF-8"):
        advisory = load_advisory(saved(text.encode(encoding), "a.txt"))
    assert case.advisory.description == advisory.description == text


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_one_stray_byte_spoils_nothing_else(saved, mark):
    content = f"{mark}id,repo,description\nX-1,a/b,“café” 路径\n".encode() + b"X-2,a/b,it\x92s bad\n"
    with pytest.warns(PatchHolmesWarning, match="not valid UTF-8"):
        cases = load_cases(saved(content))
    assert [case.advisory.description for case in cases] == ["“café” 路径", "it’s bad"]


@pytest.mark.parametrize("text", ["summary", "details"])
@pytest.mark.parametrize(
    ("column", "field", "value"),
    [
        ("repository", "repositories", "https://github.com/acme/shelf"),
        ("Repo URL", "repositories", "https://github.com/acme/shelf"),
        ("fixed_in", "fixed_versions", "2.0.1"),
        ("cwe", "cwes", "CWE-22"),
        ("references", "references", "https://example.org/notes"),
    ],
)
def test_a_case_is_not_taken_for_osv(text, column, field, value):
    advisory = load_advisory({"id": "X-1", text: "A path escapes.", "modified": "2021-03-04", column: value})
    assert getattr(advisory, field) == (value,)


@pytest.mark.parametrize(
    "text",
    [
        "Stored XSS via this manifest:\n\n    id: demo\n    description: <b>x</b>",
        "Stored XSS via this manifest:\nid: demo\ndescription: x",
        "Impact: stored XSS.\n\n```yaml\nid: demo\nsummary: x\n```",
        "# Stored XSS\n\n- with this manifest\n\n    id: demo\n    details: x",
        "---\nid: X-1\nsummary: XSS\n---\nStored XSS in Shelf.",
        "[[wiki links]] allow XSS in Shelf.",
        '{"__proto__": {"admin": true}} in a request pollutes every object.',
        "<html> tags in a title are not escaped.",
        '<?xml version="1.0"?> with an external entity reads any file.',
    ],
)
def test_prose_may_quote_a_payload(saved, text):
    assert load_advisory(saved(text, "a.txt")).description == load_advisory(text).description == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"id": "X-1", "details": "A path [escapes] the upload', "Not valid JSON"),
        ("id: X-1\ndetails: [open\naffected: 1", "Not valid YAML"),
        ("<html><body>Not found</body></html>", "a web page"),
    ],
)
def test_a_broken_record_is_still_no_description(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        load_advisory(saved(text, "a.txt"))


def test_rows_that_share_an_id_are_merged_once(saved, monkeypatch):
    fixes, seen, longest = [f"a{number:039x}" for number in range(200)], [], case_lists.longest
    monkeypatch.setattr(case_lists, "longest", lambda ids: seen.extend(ids := list(ids)) or longest(ids))
    file = saved("id,repo,description,commit\n" + "".join(f"X-1,a/b,One.,{fix}\n" for fix in fixes))
    assert load_cases([file, file])[0].fix_commits == tuple(fixes) and len(seen) <= 3 * len(fixes)


def test_a_comma_in_a_heading_is_not_the_separator(saved):
    [case] = load_cases(saved("id;repo;description;notes, if any\nX-1;a/b;One, two.;Seen\n"))
    assert (case.advisory.description, case.extra) == ("One, two.", {"notes, if any": "Seen"})
