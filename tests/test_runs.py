"""`batch` and `score`, as a user drives them."""

import dataclasses
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from mock_llm import MockLLM, Move, fail, picks

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes._runs import engine
from patchholmes.errors import InputError, ModelAccessError, PatchHolmesWarning
from patchholmes.evaluate.cases import save_cases
from patchholmes.evaluate.runs import append_result, batch, load_run, score

A, B, F, G = (letter * 40 for letter in "abfe")
FAST = ["--retriever", "bm25-time"]


@pytest.fixture(scope="module")
def repos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repos")
    for name in "abc":
        subprocess.run(
            ["git", "clone", "-q", "--bare", ph.practice().path, folder / "acme" / name], check=True
        )
    return folder


@pytest.fixture
def cases():
    return [
        dataclasses.replace(case, repo=f"https://example.org/acme/{'abc'[number % 3]}")
        for number, case in enumerate(ph.practice().cases[:6])
    ]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new folder" / "run.jsonl"


@pytest.fixture
def command(cases, repos, out, tmp_path):
    save_cases(cases, tmp_path / "cases.jsonl")
    return ["batch", str(tmp_path / "cases.jsonl"), "--repos", str(repos), "--out", str(out)]


def ids(out):
    return sorted(json.loads(line)["id"] for line in out.read_text().splitlines())


def model(server):
    return [*FAST, "--llm-url", server.url, "--llm-model", "mock", "--set", "toolset=paper"]


def write(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return str(path)


def key(*fixes):
    return [
        {"id": f"CVE-2020-000{n}", "repo": "a/b", "description": "x", "fix_commits": f}
        for n, f in enumerate(fixes)
    ]


def test_batch_then_score(command, cases, repos, out, capsys):
    assert main(command) == 0
    assert capsys.readouterr().out == ""
    lines = {line["id"]: line for line in map(json.loads, out.read_text().splitlines())}
    assert ids(out) == [case.id for case in cases]
    for case in cases:
        clone = repos / case.repo.removeprefix("https://example.org/")
        line, found = lines[case.id], ph.find(case.advisory, clone, ignore_links=True)
        assert [one["commit"] for one in line["candidates"]] == found.candidates.commit.tolist()
        assert (len(line["candidates"]), line["error"], line["confidence"]) == (100, None, found.confidence)
        assert line["run"]["heads"] == ph.practice().repository.branches
        assert line["run"]["versions"]["patchholmes"] == ph.__version__
        assert (line["run"]["seed"], line["run"]["settings"]["ignore_links"]) == (0, True)
    assert main(["score", str(out), command[1], "--json"]) == 0
    hits = [lines[case.id]["commit"] in case.fix_commits for case in cases]
    assert json.loads(capsys.readouterr().out)["recall@1"] == sum(hits) / 6


def test_neither_the_key_nor_a_link_nor_a_hidden_field_reaches_a_method(cases, repos, out):
    seen = []

    def spy(advisory, repository, settings):
        seen.append((advisory.fixed_versions, settings.ignore_links))
        return repository.commits.head(3)

    keyless = [dataclasses.replace(case, fix_commits=()) for case in cases]
    assert any(case.advisory.fixed_versions for case in cases)
    assert (
        batch(keyless, out, repos=repos, track="description", retriever=spy, ignore_links=False)["errors"]
        == 0
    )
    assert seen == [((), True)] * 6


def test_a_line_has_100_candidates_when_the_selector_sees_fewer(cases, repos, out):
    batch(
        cases[:1],
        out,
        repos=repos,
        retriever="bm25-time",
        top_k=5,
        selector=lambda a, table: table.commit.iloc[-1],
    )
    [line] = load_run(out)
    assert [one["retrieval_rank"] for one in line["candidates"][:5]] == [5, 1, 2, 3, 4]
    assert len({one["commit"] for one in line["candidates"]}) == 100
    assert [one["rank"] for one in line["candidates"]] == list(range(1, 101))
    beyond = dataclasses.replace(cases[0], fix_commits=(line["candidates"][7]["commit"],))
    assert (score(out, [beyond])["recall@10"], score(out, [beyond])["ceiling"]) == (1, 0)


def test_the_gates_of_find_apply(cases, repos, out):
    gates = {"retriever": "bm25-time", "abstention": "features", "abstain_below": 1.0}
    assert batch(cases[:2], out, repos=repos, **gates)["abstained"] == 2
    assert all(line["reason"] and len(line["candidates"]) == 100 for line in load_run(out))
    assert score(out, cases[:2])["micro_f1"] == 0 < score(out, cases[:2])["recall@100"]


def test_each_repository_is_opened_once(command, monkeypatch):
    opened, real = [], engine.Repository.open
    monkeypatch.setattr(
        engine.Repository, "open", lambda source, settings: opened.append(source) or real(source, settings)
    )
    assert main([*command, *FAST]) == 0
    assert sorted(Path(source).name for source in opened) == ["a", "b", "c"]


def test_failures_are_recorded_and_can_be_retried(cases, repos, out, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-very-secret")
    monkeypatch.setenv("BROKEN", cases[1].id)
    cases[0] = dataclasses.replace(cases[0], repo="https://me:password@example.org/acme/absent")

    def touchy(advisory, candidates):
        if advisory.id == os.getenv("BROKEN"):
            raise ValueError("refused sk-very-secret")

    how = {"repos": repos, "retriever": "bm25-time", "selector": touchy}
    assert batch(cases, out, **how)["errors"] == 2
    lines = {line["id"]: line for line in load_run(out)}
    assert "absent" in lines[cases[0].id]["error"] and lines[cases[0].id]["candidates"] == []
    assert lines[cases[1].id]["error"] == "ValueError: refused [key]"
    assert len(lines[cases[1].id]["candidates"]) == 100 and "me:password" not in out.read_text()
    monkeypatch.delenv("BROKEN")
    assert batch(cases, out, **how)["resumed"] == 6
    counts = batch(cases, out, retry_errors=True, **how)
    assert (counts["resumed"], counts["errors"], len(ids(out))) == (4, 1, 6)


def test_no_ranking_at_all_is_a_failure(command, tmp_path, out):
    assert main([*command, *FAST, "--repos", str(tmp_path)]) == 1
    assert len(ids(out)) == 6


@pytest.mark.parametrize(
    "extra", [["--repos", "no such folder"], ["--selector", "agent"], ["--set", "rrf=1"]]
)
def test_bad_arguments_write_nothing(command, out, extra):
    assert main([*command, *extra]) == 2
    assert not out.exists()


@pytest.mark.filterwarnings("ignore:.*cut off")
@pytest.mark.parametrize(("whole", "more"), [(0, 30), (2, 0), (2, 500), (3, -1)])
def test_resuming_from_any_cut_gives_the_same_lines(command, out, whole, more):
    main([*command, *FAST])
    complete = out.read_bytes()
    out.write_bytes(complete[: sum(map(len, complete.splitlines(keepends=True)[:whole])) + more])
    assert main([*command, *FAST]) == 0
    assert sorted(out.read_bytes().splitlines(keepends=True)) == sorted(complete.splitlines(keepends=True))


def test_resuming_after_a_kill(command, cases, out):
    stuck = cases[3].advisory.description[:40]
    hanging = threading.Event()
    hanging.set()

    def move(request):
        mine = any(stuck in (message["content"] or "") for message in request["messages"])
        return Move(fault="hang") if mine and hanging.is_set() else picks(2)(request)

    with MockLLM(move) as server:
        code = "import sys; from patchholmes._cli.main import main; main(sys.argv[1:])"
        child = subprocess.Popen([sys.executable, "-c", code, *command, *model(server)])
        try:
            while child.poll() is None and not (out.exists() and out.read_text().count("\n") == 5):
                time.sleep(0.05)
            assert main([*command, *model(server)]) == 2  # the child still holds the run
        finally:
            child.kill()
            child.wait()
        before, asked = out.read_text(), len(server.requests)
        hanging.clear()
        assert main([*command, *model(server)]) == 0
        assert len(server.requests) - asked == 3
    assert out.read_text().startswith(before) and ids(out) == [case.id for case in cases]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["--retriever", "bm25"], "retriever"),
        (["--track", "description"], "track"),
        (["--set", "seed=1"], "seed"),
    ],
)
def test_resuming_with_other_settings_is_refused(command, out, capsys, change, named):
    main([*command, *FAST])
    before = out.read_bytes()
    assert main([*command, *FAST, *change]) == 2
    assert f"{named} was" in capsys.readouterr().err
    assert main([*command, *FAST, "--set", "llm_timeout=5", "--concurrency", "2"]) == 0
    assert out.read_bytes() == before


@pytest.mark.parametrize(
    "content", ["my notes", '{"id": "X", "candidates": []}\n', '{"id": "X", "repo": "a/b"}\n']
)
def test_another_file_is_never_overwritten(command, out, content):
    out.parent.mkdir()
    out.write_text(content)
    assert main([*command, *FAST]) == 2
    assert out.read_text() == content


def test_conversations_overlap_up_to_the_limit_and_keys_stay_out(command, out, monkeypatch):
    monkeypatch.setenv("PATCHHOLMES_API_KEY", "sk-very-secret")
    together, now, counts = threading.Barrier(3, timeout=60), [], []

    def move(request):
        now.append(1)
        counts.append(len(now))
        together.wait()  # each repository has two cases, so three conversations must span repositories
        now.pop()
        return picks(2)(request)

    with MockLLM(move) as server:
        flags = [*model(server), "--llm-url", server.url + "?token=also-secret", "--concurrency", "3"]
        assert main([*command, *flags]) == 0
    assert max(counts) == 3
    assert [line["candidates"][0]["retrieval_rank"] for line in load_run(out)] == [2] * 6
    assert "-secret" not in out.read_text()


@pytest.mark.parametrize("refusal", [fail(401, "Bad key."), fail(404, "The model `mock` does not exist.")])
def test_a_wrong_key_or_model_stops_the_batch_at_once(command, out, refusal):
    with MockLLM(refusal) as server:
        assert main([*command, *model(server), "--concurrency", "2"]) == 2
    assert len(server.requests) <= 2 and not out.exists()


def test_a_failing_server_leaves_phase_one_and_counts_as_a_miss(command, cases, out):
    with MockLLM(fail(500)) as server:
        assert main([*command, *model(server), "--set", "llm_retries=0"]) == 0
    assert all(line["error"] and len(line["candidates"]) == 100 for line in load_run(out))
    assert score(out, cases)["recall@100"] == 0


def test_a_cascade_reports_the_calls_saved(command, cases, repos, out, capsys):
    sure = sorted(
        ph.find(case.advisory, repos / "acme" / case.repo[-1], ignore_links=True).confidence for case in cases
    )
    saved = sum(confidence >= sure[-2] for confidence in sure)
    assert 0 < saved < 6
    with MockLLM(picks(1)) as server:
        assert main([*command, *model(server)[2:], "--set", f"cascade_below={sure[-2]!r}"]) == 0
    assert f"Calls saved by the cascade: {saved}, about {3 * saved} requests" in capsys.readouterr().err
    scores = score(out, cases)
    assert (scores["calls_saved"], scores["requests"]) == (saved, len(server.requests))


def test_score_keeps_every_case_and_reads_minimal_lines(tmp_path, capsys):
    cases = write(tmp_path / "cases.jsonl", key([F[:7].upper()], [F, G], [F], [F], []))
    lines = [
        {"id": "cve-2020-0000", "candidates": [{"commit": F}, {"commit": A}]},
        {"id": "CVE-2020-0001", "candidates": [A, A, F[:12].upper(), F]},
        {"id": "CVE-2020-0002", "candidates": [F], "error": "timed out"},
        {"id": "CVE-2020-0004", "commit": A},
        {"id": "CVE-1999-0001", "candidates": [F]},
    ]
    assert main(["score", write(tmp_path / "run.jsonl", lines), cases, "--json"]) == 0
    printed = capsys.readouterr()
    scores = json.loads(printed.out)
    expected = {
        "cases": 5,
        "errors": 2,
        "missing": 1,
        "recall@1": 0.2,
        "recall@3": 0.4,
        "mrr": 0.3,
        "micro_f1": 0.25,
    }
    assert {name: scores[name] for name in expected} == expected
    assert scores["ndcg@10"] == pytest.approx((1 + 0.6309 / 1.6309) / 5, abs=1e-4)
    assert "CVE-2020-0003" in printed.err and "no recorded fix" in printed.err


def test_one_cve_in_two_repositories(cases, repos, out):
    twins = [cases[0], dataclasses.replace(cases[0], repo=cases[1].repo, fix_commits=(F,))]
    assert batch(twins, out, repos=repos, retriever="bm25-time")["cases"] == len(load_run(out)) == 2
    lines = [{"id": twins[0].id, "repo": f"acme/{name}", "candidates": [F]} for name in "ba"]
    assert score(lines, twins)["recall@1"] == 0.5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_run_saved_on_windows(tmp_path, encoding):
    text = json.dumps({"id": "CVE-2020-0000", "candidates": [F]}) + "\r\n\r\n"
    (tmp_path / "run").write_bytes(text.encode(encoding))
    assert score(tmp_path / "run", key([F]))["mrr"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("not json\n", "line 1, is not JSON"),
        ("[" * 100_000 + "\n", "is not JSON"),
        ('{"candidates": []}\n', "`id`"),
        ('{"id": "X", "description": "a case"}\n', "Is this a run"),
        ('{"id": "X", "candidates": "abc"}\n', "`candidates` cannot"),
        ('{"id": "X", "candidates": [{"sha": "abc"}]}\n', "no `commit`"),
        ('{"id": "X", "candidates": [], "format": 2}\n', "has format 2"),
    ],
    ids=range(7),
)
def test_a_bad_run_is_named(tmp_path, capsys, text, cause):
    (tmp_path / "run").write_text(text)
    assert main(["score", str(tmp_path / "run"), write(tmp_path / "cases", key([F]))]) == 2
    assert cause in capsys.readouterr().err


def test_score_needs_a_key_and_a_file(tmp_path):
    with pytest.raises(InputError, match="fix_commits"):
        score([], key([]))
    with pytest.raises(InputError, match="Cannot read"):
        score(tmp_path / "absent.jsonl", key([F]))


def test_the_last_line_of_a_case_is_scored(out):
    for commit in (A, F):
        append_result(out, {"id": "CVE-2020-0000", "candidates": [commit]})
    with pytest.warns(PatchHolmesWarning, match="repeat"):
        assert score(out, key([F]))["recall@1"] == 1


def test_the_stored_sample_opens():
    sample = Path(__file__).parent / "samples" / "run-v1.jsonl"
    answered, failed = load_run(sample)
    assert answered["run"]["settings"]["retriever"] == "bm25-time" and failed["error"]
    cases = [
        {"id": one["id"], "fix_commits": [answered["candidates"][1]["commit"]]} for one in (answered, failed)
    ]
    assert score(sample, cases)["mrr"] == 0.25


def test_a_cluster_that_loses_a_worker_gives_the_same_run(cases, repos, out, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker, victim = tmp_path / "killed", cases[4].id  # the second case of its repository

    def second(advisory, candidates):
        import os
        import signal

        if advisory.id == victim and os.environ.get("ON_WORKER") and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return candidates.commit[1]

    def locked_out(advisory, candidates):
        raise ModelAccessError("Bad key.")

    cases[5] = dataclasses.replace(cases[5], repo="https://example.org/acme/absent")
    how = {"repos": repos, "retriever": "bm25-time", "selector": second, "cache": str(tmp_path / "cache")}
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    workers = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "env": {"ON_WORKER": "1"},
        "local_directory": str(tmp_path),
    }
    with distributed.LocalCluster(processes=True, **workers, **loopback) as cluster:
        assert batch(cases, out, scheduler=cluster.scheduler_address, **how)["errors"] == 1
        with pytest.raises(ModelAccessError, match="Bad key"):
            refused = how | {"selector": locked_out}
            batch(cases[:1], tmp_path / "refused.jsonl", scheduler=cluster.scheduler_address, **refused)
    batch(cases, tmp_path / "alone.jsonl", **how)
    assert marker.exists()
    assert sorted(out.read_text().splitlines()) == sorted((tmp_path / "alone.jsonl").read_text().splitlines())
