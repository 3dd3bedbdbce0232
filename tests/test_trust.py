"""Abstention, the checks, the two model calls and `patchholmes validate`."""

import io
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from mock_llm import MockLLM, fail, picks, say

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes._models.chat import Reply
from patchholmes.corpus.diff import FileDiff, parse_diff
from patchholmes.trust._checks import changes_source
from patchholmes.trust._patches import run_command
from patchholmes.trust.abstention import by_features, by_llm, fit, read_answer
from patchholmes.trust.validation import _excerpt, validate

REPORT = "Path traversal in read_upload in Demo before 1.1.0 lets a user read any file."
RECORD = ph.Advisory(REPORT, fixed_versions=("1.1.0",))
OLD = "def read_upload(name):\n    path = 'uploads/' + name\n    return path\n"
NEW = OLD.replace("    path =", "    assert '..' not in name, 'outside the folder'\n    path =")
PYTHON = f'"{sys.executable}" -S'
posix = pytest.mark.skipif(os.name != "posix", reason="uses a POSIX shell")


class Project:
    def __init__(self, path):
        self.path, self.day = path, 0
        self.git("init", "-q", "-b", "main")

    def git(self, *args):
        date = f"{1_700_000_000 + self.day * 86_400} +0000"
        env = os.environ | {
            "GIT_AUTHOR_DATE": date,
            "GIT_COMMITTER_DATE": date,
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        command = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.invalid", *args]
        return subprocess.run(
            command, cwd=self.path, env=env, check=True, capture_output=True
        ).stdout.decode()

    def commit(self, message, files, tag=None):
        self.day += 3
        for name, text in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).write_bytes(text.encode())
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD").strip()

    def revert(self, commit):
        self.day += 3
        self.git("revert", "--no-edit", commit)
        return self.git("rev-parse", "HEAD").strip()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("project"))
    made.commit("Start", {"src/app.py": OLD, "src/dos.py": "a = 1\r\nb = 2\r\n"})
    made.early = made.commit("Add a helper", {"src/helper.py": "x = 1\n"}, "v1.0.0")
    made.docs = made.commit("Describe uploads", {"README.md": "Uploads.\n"})
    made.withdrawn = made.commit("Try a filter", {"src/filter.py": "y = 1\n"})
    made.revert(made.withdrawn)
    made.restored = made.commit("Add a cache", {"src/cache.py": "z = 1\n"})
    made.revert(made.revert(made.restored))
    made.fix = made.commit("Stop path traversal in read_upload, says the message", {"src/app.py": NEW})
    made.empty = made.commit("Release", {}, "v1.1.0")
    made.late = made.commit("Tune the helper", {"src/helper.py": "x = 2\n"})
    made.patch = made.git("diff", f"{made.fix}^", made.fix)
    made.repository = ph.Repository(made.path)
    return made


def statuses(result):
    return {check.name: check.status for check in result.checks}


def tokens(*pieces):
    """Log-probabilities. A piece is a certain token, or a dict of options whose first was written."""
    options = [{piece: 1.0} if isinstance(piece, str) else piece for piece in pieces]
    listed = [[{"token": token, "logprob": math.log(p)} for token, p in one.items()] for one in options]
    return [one[0] | {"top_logprobs": one} for one in listed]


def served(server, **changes):
    return ph.Settings(llm_url=server.url, llm_model="mock", llm_retries=0, **changes)


@pytest.mark.parametrize(
    ("text", "yes"),
    [
        ("YES", True),
        ("Yes, it does. No path escapes.", True),
        ("NO it only renames", False),
        ("no\nIt says yes to all.", False),
        ("**Verdict:** Not fixed.", False),
        ("It adds a check.\nAnswer: yes", True),
        ("It adds a check.\n\n**NO**", False),
        ('```json\n{"verdict": "fixed", "explanation": "ok"}\n```', True),
        ('{"fixed": false}', False),
        ("<think>Yes, maybe.</think>No.", False),
        ("<think>\nYES\nbut wait", None),
        ("UNSURE. The diff is cut.", None),
        ("No doubt this works.", None),
        ("No-op or not, who knows.", None),
        ("YES or NO", None),
        ("Nothing to say.", None),
        ("", None),
    ],
)
def test_answers(text, yes):
    assert read_answer(Reply(text))[:2] == (yes, None)


@pytest.mark.parametrize(
    ("text", "logprobs", "chance"),
    [
        ("YES", tokens({"YES": 0.6, " Yes": 0.1, "NO": 0.3}), 0.7),
        ("NO", tokens({"NO": 0.9}), 0.1),
        ("YES", tokens({"Y": 0.8, "NO": 0.2}, "ES"), 0.8),
        ("Verdict: no", tokens({"Verdict": 0.5}, ":", {"Ġno": 0.6, "Ġyes": 0.2}), 0.25),
        ("NO. x", tokens("<think>", {"YES": 0.5}, "</think>", {"NO": 0.7, "YES": 0.3}, ". x"), 0.3),
        ("YES é", tokens({"YES": 0.9}, " \\xc3", "\\xa9"), 0.9),
        ("YES", tokens({"NO": 0.9}), None),
        ("YES", [{"token": "YES", "logprob": -9999.0}], None),
        ("UNSURE", tokens({"UNSURE": 0.9}), None),
    ],
)
def test_the_chance_is_that_of_the_answer_token(text, logprobs, chance):
    assert read_answer(Reply(text, logprobs=logprobs)).chance == pytest.approx(chance)


@pytest.mark.parametrize(
    ("move", "estimate"),
    [
        (say("YES 99%", logprobs=tokens({"YES": 0.6, "NO": 0.4}, " 99%")), 0.6),
        (say("NO, 15%"), 0.15),
        (say('{"probability": 0.35}'), 0.35),
        (say("0.05"), 0.05),
        (say("NO. Version 0.9 is unclear."), 0.0),
        (say("YES 250%"), 1.0),
        (say("I cannot say."), None),
    ],
)
def test_llm_policy(move, estimate):
    with MockLLM(move) as server:
        assert by_llm(ph.Advisory(REPORT), served(server)) == pytest.approx(estimate)


@pytest.mark.parametrize("policy", ["llm", "llm-guidelines"])
def test_abstaining_spares_the_agent_and_keeps_the_candidates(project, policy):
    with MockLLM(say("NO 5%")) as server:
        data = ph.find(
            REPORT, project.repository, served(server, abstention=policy), retriever="bm25"
        ).to_dict()
    [request] = server.requests
    assert ("tends to succeed" in str(request)) == (policy == "llm-guidelines")
    assert "src/app.py" not in str(request)
    assert (data["outcome"], data["commit"], data["attempt"]) == ("abstained", None, 0.05)
    assert "0.05" in data["reason"] and data["candidates"]


@pytest.mark.parametrize("move", [say("YES 90%"), say("Hm."), fail(500)])
def test_the_agent_runs_unless_the_policy_says_no(project, move):
    with MockLLM(move, picks(1)) as server:
        result = ph.find(REPORT, project.repository, served(server, abstention="llm"), retriever="bm25")
    assert result.selection.commit == result.commit == project.fix
    assert (result.attempt is None) == any("policy" in note for note in result.notes)


def test_feature_policy():
    vague, precise = ph.Advisory("A bug was fixed."), ph.practice().cases[0].advisory
    assert by_features(vague) < 0.4 < by_features(precise)
    contrary = fit([vague, precise] * 20, [True, False] * 20)
    assert by_features(vague, weights=contrary) > 0.8 > 0.2 > by_features(precise, weights=contrary)
    with pytest.raises(ph.InputError, match="successes and failures"):
        fit([vague], [True])


@pytest.mark.parametrize(
    ("name", "failed"),
    [
        ("fix", []),
        ("restored", []),
        ("docs", ["changes source"]),
        ("empty", ["changes source"]),
        ("withdrawn", ["not reverted", "in a fixed release"]),
        ("late", ["in a fixed release"]),
        ("early", ["not in an affected release"]),
    ],
)
def test_checks(project, name, failed):
    result = validate(getattr(project, name), RECORD, project.repository)
    assert [name for name, status in statuses(result).items() if status != "pass"] == failed
    assert (result.verdict, result.confidence) == ("fail" if failed else "pass", None)


@pytest.mark.parametrize("versions", [(), ("7.0",), ("1.1.0", "2.0.3")])
def test_a_version_with_no_tag_rejects_nothing(project, versions):
    result = validate(project.late, ph.Advisory("A flaw.", fixed_versions=versions), project.repository)
    assert statuses(result)["in a fixed release"] == "unknown" and result.verdict == "pass"


def test_a_rewritten_backport_leaves_the_release_open(tmp_path):
    made = Project(tmp_path)
    made.commit("Start", {"app.py": OLD}, "v1.0.0")
    fix, other = (
        made.commit("Check names", {"app.py": NEW}),
        made.commit("Add a helper", {"helper.py": "x\n"}),
    )
    made.git("checkout", "-q", "-b", "stable", "v1.0.0")
    backport = made.commit("Refuse dots", {"app.py": " ".join(NEW.split()[::-1])}, "v1.1.0")
    result = validate(fix, RECORD, tmp_path)
    assert result.checks[2].status == "unknown" and backport[:12] in result.checks[2].detail
    assert validate(other, RECORD, tmp_path).verdict == "fail"


def test_last_affected_version(project):
    report = ph.Advisory("A flaw in Demo lets a user in.", last_affected=("1.0.0",))
    assert validate(project.early, report, project.repository).verdict == "fail"
    assert set(statuses(validate(project.fix, report, project.repository)).values()) == {"pass"}


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ('__version__ = "1.0"', '__version__ = "1.1"', "fail"),
        ("limit = 100", "limit = 10", "pass"),
        ('if version == "1.0":', 'if version == "1.1":', "pass"),
        ('min_tls_version = "1.0"', 'min_tls_version = "1.2"', "pass"),
    ],
)
def test_a_version_bump_is_no_source_change(old, new, status):
    assert changes_source(parse_diff(f"--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-{old}\n+{new}\n"))[0] == status


def test_a_misleading_folder_is_not_rejected():
    assert changes_source([FileDiff("src/main/java/org/demo/lang/Parser.java")])[0] != "fail"


@pytest.mark.parametrize("form", ["git", "mail", "utf-16", "crlf", "no prefix", "folders", "no newline"])
def test_patch_files_as_people_save_them(project, tmp_path, form):
    plain = project.patch[project.patch.index("--- ") :]
    data = {
        "git": project.patch.encode(),
        "mail": project.git("format-patch", "-1", "--stdout", project.fix).encode(),
        "utf-16": project.patch.replace("\n", "\r\n").encode("utf-16"),
        "crlf": project.patch.replace("\n", "\r\n").encode(),
        "no prefix": plain.replace(" a/", " ").replace(" b/", " ").encode(),
        "folders": plain.replace(" a/", " old/").replace(" b/", " new/").encode(),
        "no newline": project.patch.rstrip().encode(),
    }[form]
    (tmp_path / "fix").write_bytes(data)
    command = f"""{PYTHON} -c "assert 'outside' in open('src/app.py').read()" """
    with MockLLM(say("Refuse dots."), say("YES")) as server:
        settings = served(server, test_command=command)
        result = validate(tmp_path / "fix", REPORT, project.repository, settings, base="v1.0.0")
    assert (result.verdict, result.commit, statuses(result)["tests"]) == ("pass", None, "pass")
    writer = server.requests[0]["messages"][-1]["content"]
    assert OLD in writer and "outside the folder" not in writer
    assert not project.git("status", "--porcelain")


def test_a_patch_to_a_file_with_crlf(project):
    patch = b"--- a/src/dos.py\n+++ b/src/dos.py\n@@ -1,2 +1,2 @@\n a = 1\r\n-b = 2\r\n+b = 3\r\n"
    assert validate(patch, REPORT, project.repository).verdict == "pass"


def test_a_patch_that_does_not_apply(project):
    saved = validate(project.patch, REPORT, project.repository)
    assert saved.commit == project.fix and project.fix[:12] in saved.notes[-1]
    for patch, base in (project.patch.replace("folder", "box"), None), (project.patch, "main"):
        result = validate(patch, REPORT, project.repository, base=base, test_command="exit 0")
        assert (result.verdict, statuses(result)["applies"], statuses(result)["tests"]) == (
            "fail",
            "fail",
            "unknown",
        )


def test_a_patch_stays_in_its_export(project, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    patch = "--- /dev/null\n+++ b/../../out.py\n@@ -0,0 +1 @@\n+x = 1\n"
    assert statuses(validate(patch, REPORT, project.repository))["applies"] == "fail"
    assert not list(tmp_path.iterdir())


@posix
@pytest.mark.parametrize(
    ("command", "status", "detail"),
    [
        ("grep -q outside src/app.py && touch made && test ! -e .git", "pass", "succeeded"),
        ("echo one test broke; exit 3", "fail", "status 3: one test broke"),
        ("no-such-test-runner", "unknown", "could not be started"),
    ],
)
def test_the_test_command(project, command, status, detail):
    result = validate(project.fix, REPORT, project.repository, test_command=command)
    assert result.verdict == statuses(result)["tests"] == status and detail in result.checks[-1].detail
    assert not (project.path / "made").exists()


@posix
def test_a_yes_does_not_excuse_unfinished_tests(project):
    with MockLLM(say("Refuse dots."), say("YES")) as server:
        result = validate(
            project.fix, REPORT, project.repository, served(server), test_command="sleep 60", test_timeout=0.1
        )
    assert result.verdict == "unknown" and "timed out" in result.explanation


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="reads /proc")
@pytest.mark.parametrize(("ending", "status"), [("wait", None), ("true", 0)])
def test_no_child_outlives_the_command(tmp_path, ending, status):
    ended, child = run_command(
        f"trap '' TERM; sleep 300 & echo $!; {ending}", tmp_path, 300 if status == 0 else 1
    )
    assert ended == status

    def running():
        try:
            return Path(f"/proc/{int(child)}/stat").read_text().split()[2] != "Z"
        except OSError:
            return False

    deadline = time.monotonic() + 20
    while running() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not running()


@posix
def test_the_command_gets_no_key_and_its_output_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHHOLMES_API_KEY", "invented-key")
    status, output = run_command('seq 200000; printf "\\033[31m[$PATCHHOLMES_API_KEY]"', tmp_path, 60)
    assert status == 0 and output.endswith("200000\n[]") and len(output) <= 2_000


@pytest.mark.parametrize(
    ("move", "verdict", "confidence"),
    [
        (say("YES. Why.", logprobs=tokens({"YES": 0.8, "NO": 0.2}, ". Why.")), "pass", 0.8),
        (say("NO. Why.", logprobs=tokens({"NO": 0.7, "YES": 0.3}, ". Why.")), "fail", 0.7),
        (say('{"verdict": "yes", "confidence": 0.99, "explanation": "Why."}'), "pass", None),
        (say("UNSURE. Why."), "unknown", None),
    ],
)
def test_two_calls(project, move, verdict, confidence):
    with MockLLM(say("<think>private</think>Refuse dots."), move) as server:
        result = validate(project.fix, f"{REPORT} See {project.fix}.", project.repository, served(server))
    assert (result.verdict, result.confidence, result.explanation) == (
        verdict,
        pytest.approx(confidence),
        "Why.",
    )
    writer, judge = map(json.dumps, server.requests)
    assert "'uploads/' + name" in writer and result.specification == "Refuse dots."
    assert not any(text in writer for text in ("outside the folder", "says the message", project.fix[:7]))
    assert "Refuse dots." in judge and "outside the folder" in judge and "says the message" in judge
    assert server.requests[1]["logprobs"] is True


@pytest.mark.parametrize("script", [[fail(500)], [say("")], [say("Refuse dots."), fail(500)]])
def test_a_failed_model_is_no_verdict(project, script):
    with MockLLM(*script) as server:
        settings = served(server, validation="llm", selector="none", retriever="bm25")
        result = ph.find(REPORT, project.repository, settings)
    assert result.commit == project.fix and result.error and result.validation.verdict == "unknown"


def test_no_call_when_a_check_fails_or_only_checks_are_wanted(project):
    with MockLLM(say("YES")) as server:
        assert validate(project.docs, REPORT, project.repository, served(server)).verdict == "fail"
        assert (
            validate(project.fix, REPORT, project.repository, served(server, validation="checks")).verdict
            == "pass"
        )
    assert not server.requests


def test_a_rejected_answer_is_an_abstention(project):
    result = ph.find(REPORT, project.repository, retriever="bm25", validation="checks", test_command="exit 1")
    data = json.loads(json.dumps(result.to_dict()))
    assert (data["outcome"], data["commit"], data["validation"]["verdict"]) == ("abstained", None, "fail")
    assert "test command failed" in data["reason"] and data["candidates"][0]["commit"] == project.fix


def test_a_validation_replays(project, tmp_path):
    with MockLLM(say("Refuse dots."), say("YES", logprobs=tokens({"YES": 0.8}))) as server:
        live = validate(project.fix, REPORT, project.repository, served(server, record=tmp_path / "replies"))
    assert validate(project.fix, REPORT, project.repository, replay=tmp_path / "replies") == live


@pytest.mark.parametrize("room", [0, 1, 50, 500, 5_000])
def test_an_excerpt_keeps_its_budget(room):
    for text in "x" * 20_000, OLD * 500:
        assert len(_excerpt(text, REPORT, room)) <= room


def test_an_excerpt_prefers_code_to_licences_and_imports():
    head = " * Any user may read this file, by any path.\n" * 30 + "import demo.read_upload.path\n" * 30
    assert "return open(name)" in _excerpt(
        head + "def read_upload(name):\n    return open(name)\n", REPORT, 200
    )


def test_a_long_reason_ends_with_a_sentence():
    assert read_answer(Reply("NO. " + "It only renames a thing. " * 200)).explanation.endswith("thing. [cut]")


def test_text_stays_text(project):
    with MockLLM(say("Spec"), say("NO <script>x</script> \x1b[31m")) as server:
        result = validate(project.fix, REPORT, project.repository, served(server))
    assert "<script>" not in result._repr_html_() and "\x1b" not in repr(result)


def run_cli(project, *args):
    return main(["validate", *args, "--repo", str(project.path), "--advisory", REPORT])


def test_command(project, capsys, monkeypatch):
    assert run_cli(project, project.docs[:8]) == 0
    assert "fail: it changes no source" in capsys.readouterr().out
    assert run_cli(project, f"https://example.invalid/a/b/commit/{project.fix}", "--json") == 0
    data = json.loads(capsys.readouterr().out)
    sample = json.loads((Path(__file__).parent / "samples" / "validation-v1.json").read_text())
    assert (
        data.keys() >= sample.keys() and data["checks"] == sample["checks"] and data["commit"] == project.fix
    )
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(project.patch.encode())))
    assert run_cli(project, "-", "--base", "v1.0.0", "--test-command", "exit 1", "--json") == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "fail"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["fxi.patch"], "Cannot read fxi.patch"),
        (["deadbeef"], "not a commit"),
        ([__file__.replace("test_trust", "conftest")], "no unified diff"),
        (["main", "--base", "v1.0.0"], "A base is for a patch"),
        (["main", "--test-timeout", "soon"], "test_timeout"),
        (["main", "--set", "validation=llm"], "needs a language model"),
        (["https://example.invalid/a/b/pull/1"], "names no commit"),
    ],
)
def test_bad_input(project, capsys, args, cause):
    assert run_cli(project, *args) == 2
    assert cause in capsys.readouterr().err


def test_a_wrong_key_is_bad_input(project):
    with MockLLM(fail(401)) as server:
        assert run_cli(project, project.fix, "--llm-url", server.url, "--llm-model", "mock") == 2


def test_a_revert_on_one_line_of_jquery(real_repo):
    result = validate("b078a62", "Cross-site scripting in jQuery before 3.0.0.", real_repo("jquery/jquery"))
    assert list(statuses(result).values()) == ["pass", "unknown", "pass", "pass"]
