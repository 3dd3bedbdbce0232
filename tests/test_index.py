"""The index follows the repository, and the fast engine equals the plain one."""

import json
import random
import shutil
import subprocess
import sys
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path

import bm25s
import numpy as np
import pytest
from histories import git, project
from rank_bm25 import BM25Okapi

from patchholmes._cli.benchmark import generate
from patchholmes._cli.main import main
from patchholmes._history import indexing, store
from patchholmes._history.git import in_order
from patchholmes._history.indexing import add_up, count_terms, holders, weights
from patchholmes.corpus.practice import practice
from patchholmes.corpus.repository import Repository
from patchholmes.corpus.tokens import code_words, words
from patchholmes.errors import InputError, PatchHolmesWarning
from patchholmes.settings import Settings

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
KINDS = ("commits", "outline", "code", "plain")


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHHOLMES_CACHE", str(tmp_path / "cache"))
    return project(tmp_path / "project")


@pytest.fixture(scope="module")
def long_history(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("long"), 1_000)


@pytest.fixture
def reads(monkeypatch):
    """The number of commits that this process reads from git, for each kind of index."""
    counted, read = Counter(), indexing.read_segment

    def counting(objects, kind, ids):
        counted[kind] += len(ids)
        return read(objects, kind, ids)

    monkeypatch.setattr(indexing, "read_segment", counting)
    return counted


def contents(source, kinds=KINDS, **settings):
    repository = Repository(source, Settings(**settings))
    return {
        (kind, name): array.tolist()
        for kind in kinds
        for name, array in repository.index.arrays(kind).items()
    }


def test_scores_equal_rank_bm25():
    project = practice()
    repository = project.repository
    commits = list(repository.read(repository.commits["commit"]))
    for field in ("message", "diff"):
        reference = BM25Okapi([words(getattr(commit, field)) for commit in commits])
        for case in project.cases:
            query = words(case.advisory.description)
            scores = repository.bm25(field, query)
            assert scores.dtype == np.float32
            np.testing.assert_allclose(scores, reference.get_scores(query), rtol=1e-4, atol=1e-5)
    for bad in (("subject", ["fix"]), ("message", "a text")):
        with pytest.raises(InputError):
            repository.bm25(*bad)


@pytest.mark.parametrize("tokenise", [words, code_words])
def test_counting_bytes_equals_tokenising_text(tokenise):
    dice = random.Random(0)
    pieces = [
        "parseHeader",
        "_",
        "the",
        " ",
        " ",
        "\n",
        "é",
        "—",
        "İ",
        "漢字",
        "9",
        "x" * 40,
        ".",
        "URLs",
        "\0",
        "\x1c",
    ]
    texts = ["".join(dice.choices(pieces, k=dice.randrange(30))) for _ in range(200)]
    field, expected = (
        count_terms(map(str.encode, texts), tokenise),
        [Counter(tokenise(text)) for text in texts],
    )
    assert field["lengths"].tolist() == [counts.total() for counts in expected]
    for token in set().union(*expected):
        assert holders(field, token).tolist() == [
            row for row, counts in enumerate(expected) if token in counts
        ]
        assert add_up(field | {"weights": field["counts"]}, [token]).tolist() == [
            one[token] for one in expected
        ]
    field["weights"] = weights(field, okapi=False)
    engine = bm25s.BM25(auto_compile=False)  # Lucene's formula, which leaves out the factor k1 + 1
    engine.index([tokenise(text) for text in texts], show_progress=False)
    query = tokenise(texts[1])
    np.testing.assert_allclose(add_up(field, query), 2.5 * engine.get_scores(query), rtol=1e-5)


def test_the_order_is_always_the_oldest_commit_that_may_come_next():
    dice = random.Random(0)
    for _ in range(200):
        names = dice.sample("abcdefghijkl", 12)
        parents = {name: dice.sample(names[:at], min(at, dice.randrange(3))) for at, name in enumerate(names)}
        times, expected = {name: dice.randrange(6) for name in names}, []
        while ready := [n for n in names if n not in expected and set(parents[n]) <= set(expected)]:
            expected.append(min(ready, key=lambda name: (times[name], name)))
        assert list(in_order(parents, times)) == expected


def test_updates_equal_a_fresh_build(history, tmp_path, reads):
    start = history.git("rev-parse", "v1.0^{}")
    contents(history.path)
    steps = [
        (1, lambda: history.commit("Newer", {"new.c": "novel words\n"})),
        (
            1,
            lambda: history.commit(
                "Older", {"old.c": "elder\n"}, branch="old", parents=[start], time=1_600_003_700
            ),
        ),
        (0, lambda: history.git("branch", "-D", "1.x")),
        (1, lambda: history.commit("Rewritten", {"README.md": None}, parents=[start])),
    ]
    for number, (new, step) in enumerate(steps):
        step()
        reads.clear()
        updated = contents(history.path)
        assert reads == Counter(dict.fromkeys(KINDS, new))
        assert updated == contents(history.path, cache=tmp_path / f"fresh{number}")
    assert len(list(Repository(history.path).cache_dir.glob("*.index"))) == len(KINDS)


def test_an_interrupted_build_resumes(long_history, tmp_path, monkeypatch, reads):
    def interrupt(*job, run=indexing.read_segment):
        if reads["code"] >= 500:
            raise KeyboardInterrupt
        return run(*job)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(indexing, "read_segment", interrupt)
        contents(long_history, ["code"], cache=tmp_path / "a", workers=1)
    resumed = contents(long_history, ["code"], cache=tmp_path / "a", workers=1)
    assert reads["code"] == 1_000 and not list(tmp_path.rglob("*.segment"))
    assert resumed == contents(long_history, ["code"], cache=tmp_path / "b", workers=3)


def test_many_workers_build_the_same_index(tmp_path):
    history = generate(tmp_path / "long", 3_300)  # enough runs for processes
    alone, together = (contents(history, ["code"], cache=tmp_path / str(n), workers=n) for n in (1, 3))
    assert alone == together


def test_two_unguarded_scripts_share_a_cache(long_history, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}); import patchholmes as ph\n"
        f"settings = ph.Settings(cache={str(tmp_path)!r}, workers=2)\n"
        f"repository = ph.Repository({str(long_history)!r}, settings)\n"
        "print(repository.bm25('code_diff', ['buffer']).sum(), 'scipy' in sys.modules)\n"
    )
    both = [
        subprocess.Popen([sys.executable, "-W", "error", script], stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    expected = Repository(long_history, Settings(cache=tmp_path)).bm25("code_diff", ["buffer"]).sum()
    assert [process.communicate()[0] for process in both] == [f"{expected!s} False\n"] * 2


def test_threads_share_a_repository(history, reads):
    repository = Repository(history.path)
    uses = [attrgetter(f"index.{name}") for name in ("changes", "ids", "paths", "parents", "commits")] * 3
    with ThreadPoolExecutor(len(uses)) as pool:
        assert all(pool.map(lambda use: len(use(repository)), uses, timeout=60))
    assert reads == {"commits": 5, "code": 5}


def with_format(data, version):
    data = data.replace(b"format 1\n", b"format %d\n" % version, 1)[:-4]
    return data + zlib.crc32(data).to_bytes(4, "little")


@pytest.mark.parametrize(
    ("notice", "spoil"),
    [
        ("damaged", lambda data: b""),
        ("damaged", lambda data: data[: len(data) // 2]),
        ("damaged", lambda data: data[:70] + b"?" + data[71:]),
        ("another version", lambda data: with_format(data, 0)),
        ("another version", lambda data: with_format(data, 2)),
    ],
)
def test_a_spoilt_index_is_rebuilt_with_a_notice(history, notice, spoil):
    expected = contents(history.path, KINDS[:2])
    for file in Repository(history.path).cache_dir.iterdir():
        file.write_bytes(spoil(file.read_bytes()))
    with pytest.warns(PatchHolmesWarning, match=notice):
        assert contents(history.path, KINDS[:2]) == expected
    assert contents(history.path, KINDS[:2]) == expected


def test_the_stored_sample_still_opens(history, reads):
    repository = Repository(history.path)
    assert len(repository) == 5
    shutil.copy(Path(__file__).parent / "samples/index-v1.index", repository.cache_dir / "code-sample.index")
    assert repository.bm25("code_diff", code_words("checkBounds")).nonzero()[0].tolist() == [1, 4]
    assert "checkBounds" in repository.index.patches([1])[0] and reads["code"] == 0


def test_memos_last_as_long_as_the_state(history):
    builds = []

    def build():
        builds.append(1)
        return {
            "grid": np.arange(6).reshape(2, 3).T,
            "none": np.zeros(0),
            "one": np.array(True),
            "text": np.array(["é"]),
        }

    first, second = (Repository(history.path).index.memo("test", build) for _ in range(2))
    assert len(builds) == 1 and all(np.array_equal(first[name], second[name]) for name in first)
    history.git("tag", "v2", "main")
    repository = Repository(history.path)
    repository.index.memo("test", build)
    assert len(builds) == 2 and len(list(repository.cache_dir.glob("memos/*"))) == 1
    with pytest.raises(TypeError):
        store.save(repository.cache_dir / "x", [("objects", np.array([{}]))])


def test_a_teacher_hands_out_a_cache(history, tmp_path, reads, capsys):
    assert main(["index", str(history.path), "--retriever", "evidence", "--retriever", "bm25"]) == 0
    assert "5 commits" in capsys.readouterr().out
    shutil.move(tmp_path / "cache", tmp_path / "handout")
    git(tmp_path, "clone", history.path, "student")
    reads.clear()
    kinds = ("commits", "outline", "plain")
    contents(tmp_path / "student", kinds, cache=tmp_path / "handout")
    assert not reads
    git(tmp_path, "clone", history.path, "keen")
    git(tmp_path / "keen", "commit", "--allow-empty", "-m", "Mine")
    contents(tmp_path / "keen", kinds, cache=tmp_path / "handout")
    contents(history.path, kinds, cache=tmp_path / "handout")
    assert reads == dict.fromkeys(kinds, 1)


def test_a_cache_that_cannot_be_written(history, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="PATCHHOLMES_CACHE"):
        contents(history.path, cache=tmp_path / "file")


def test_list_and_clear(history, tmp_path, capsys):
    def listed():
        capsys.readouterr()
        assert main(["cache", "list", "--json"]) == 0
        return [(entry["kind"], entry["name"]) for entry in json.loads(capsys.readouterr().out)["entries"]]

    mine = tmp_path / "cache/clones/my-work/notes.txt"
    mine.parent.mkdir(parents=True)
    mine.touch()
    other = generate(tmp_path / "other", 3)
    assert len(Repository(other)) == 3 and len(Repository(history.path.as_uri())) == 5
    assert sorted(listed()) == [("clone", "project"), ("index", "other"), ("index", "project")]
    assert main(["cache", "list"]) == 0 and str(other) in capsys.readouterr().out
    assert main(["cache", "clear", "other", "projekt"]) == 2 and len(listed()) == 3
    assert main(["cache", "clear", history.path.as_uri()]) == 0 and listed() == [("index", "other")]
    assert main(["cache", "clear"]) == 0 and listed() == []
    assert mine.exists() and len(Repository(other)) == 3


def test_the_benchmark_can_time_only_find(history, capsys):
    assert main(["benchmark", str(history.path), "--only-find"]) == 0
    table = capsys.readouterr().out
    assert "later `find`, whole process" in table and "in a kernel" in table and "rank-bm25" not in table


def test_the_benchmark_prints_every_row(history, capsys):
    assert main(["benchmark", str(history.path), "--commits", "30", "--skip", "embedding"]) == 0
    table = capsys.readouterr().out
    for row in (
        "| commits | 5 |",
        "first `find`",
        "in a kernel",
        "rank-bm25",
        "100 new",
        "30 generated",
    ):
        assert row in table
