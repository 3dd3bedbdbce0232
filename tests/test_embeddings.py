"""Embedders, the endpoint, and the store of vectors."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from mock_embeddings import serve, vector

from patchholmes._cli.main import main
from patchholmes._history import store
from patchholmes._models import hub
from patchholmes._models.hub import stored
from patchholmes.corpus.advisory import Advisory
from patchholmes.corpus.practice import practice
from patchholmes.corpus.repository import Repository
from patchholmes.errors import InputError, ModelAccessError, PatchHolmesError, PatchHolmesWarning
from patchholmes.retrieve.dense import commit_text, commit_vectors, embed
from patchholmes.retrieve.fusion import rrf
from patchholmes.retrieve.retrievers import bm25_time, dense, hybrid
from patchholmes.settings import Settings


@pytest.fixture
def server():
    with serve() as running:
        yield running


def git(folder, *arguments):
    options = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", folder, *options, *arguments], check=True, capture_output=True)


def forget():
    store.PER_ADVISORY.clear()
    store.PER_REPOSITORY.clear()


def lengths(keys):
    return np.array([[len(key), 1] for key in keys], dtype=np.float32)


def test_the_endpoint_gets_prompts_and_its_order_is_restored(server):
    settings = server.settings.replace(embedder="intfloat/e5-base-v2")
    vectors = embed(["first text", "second"], settings)
    embed("question", settings, query=True)
    assert server.texts == ["passage: first text", "passage: second", "query: question"]
    assert (server.requests[0]["path"], server.requests[0]["model"]) == ("/v1/embeddings", settings.embedder)
    expected = np.array(vector("passage: first text"))
    np.testing.assert_allclose(vectors[0], expected / np.linalg.norm(expected), atol=1e-6)


def test_the_papers_embedder_works_through_an_endpoint_with_an_instruction_on_the_query_only(server):
    settings = Settings.paper().replace(embed_url=server.settings.embed_url)
    embed(["commit"], settings), embed(["advisory"], settings, query=True)
    assert server.texts[0] == "commit" and server.texts[1].startswith("Instruct:")


def test_keys_go_only_where_they_belong(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "other-secret")
    monkeypatch.setenv("OPENAI_ORG_ID", "other-secret")
    monkeypatch.setenv("PATCHHOLMES_API_KEY", "chat-secret")
    embed(["a"], server.settings.replace(llm_url="https://chat.invalid/v1"))
    assert "secret" not in str(server.requests[0]["headers"])
    monkeypatch.setenv("PATCHHOLMES_EMBED_API_KEY", "embed-secret")
    server.fault = lambda _: (401, {"error": {"message": "embed-secret is not a key"}})
    with pytest.raises(ModelAccessError, match="401") as caught:
        embed(["a"], server.settings)
    assert server.requests[1]["headers"]["Authorization"] == "Bearer embed-secret"
    assert "secret" not in str(caught.value) and len(server.requests) == 2


@pytest.mark.parametrize(
    ("reply", "message", "requests"),
    [
        ((404, {"error": "no such model"}), "ends in /v1", 1),
        ((429, {}), "answered 429", 3),
        ((503, {}), "answered 503", 3),
        ((200, "hello"), "one vector for each", 1),
        ((200, {"data": []}), "one vector for each", 1),
        ((200, {"data": [{"embedding": [float("nan")]}]}), "one vector for each", 1),
    ],
)
def test_a_failing_endpoint_is_named(server, reply, message, requests):
    server.fault = lambda _: reply
    with pytest.raises(PatchHolmesError, match=message):
        embed(["a"], server.settings)
    assert len(server.requests) == requests


def test_a_text_too_long_for_the_endpoint_is_cut_with_a_notice(server):
    refusal = 400, {"error": {"message": "This model's maximum context length is 512 tokens"}}
    server.fault = lambda texts: refusal if max(map(len, texts)) > 600 else None
    with pytest.warns(PatchHolmesWarning, match="were cut"):
        assert len(embed(["short", "long " * 400, "end"], server.settings)) == 3
    assert server.texts == ["short", "long " * 100, "end"]


def test_hybrid_is_rrf_of_the_two_retrievers_and_a_sweep_embeds_nothing(server):
    advisory, repository = practice().cases[0].advisory, practice().repository
    settings = server.settings.replace(retriever="hybrid", keep=120)
    for k, weight in [(60, 0.35), (0, 0.35), (60, 0.9)]:
        point = settings.replace(rrf_k=k, message_weight=weight)
        legs = [leg(advisory, repository, point)["commit"] for leg in (bm25_time, dense)]
        table = hybrid(advisory, repository, point)
        assert list(zip(table["commit"], table["score"], strict=True)) == list(rrf(legs, k=k).items())[:120]
    forget()
    assert hybrid(advisory, repository, point).equals(table)
    assert len(server.texts) == len(repository) + 1


def test_vectors_follow_the_repository_and_the_settings(server, tmp_path):
    git(tmp_path, "init")
    for name in ("alpha", "beta", "gamma"):
        (tmp_path / name).write_text(f"{tmp_path}\n")
        git(tmp_path, "add", ".")
        git(tmp_path, "commit", "-m", name)
    commit_vectors(Repository(tmp_path), server.settings)
    git(tmp_path, "commit", "--amend", "-m", "rewritten")
    repository = Repository(tmp_path)
    vectors = commit_vectors(repository, server.settings)
    assert [text.split()[0] for text in server.texts] == ["alpha", "beta", "gamma", "rewritten"]
    fresh = embed(list(map(commit_text, repository.read(repository.commits["commit"]))), server.settings)
    np.testing.assert_array_equal(vectors, fresh)
    assert dense(Advisory("rewritten"), repository, server.settings)["commit"][0] == repository.resolve(
        "HEAD"
    )
    for change in ({"diff_budget": 10}, {"embedder": "other"}, {"document_prompt": "text: "}):
        server.texts.clear()
        commit_vectors(repository, server.settings.replace(**change))
        assert len(server.texts) == 3


def test_an_interrupted_run_resumes(server):
    repository, settings = practice().repository, server.settings.replace(llm_retries=0)
    server.fault = lambda _: (500, {}) if len(server.texts) >= 256 else None
    with pytest.raises(PatchHolmesError):
        commit_vectors(repository, settings)
    server.fault = lambda _: None
    assert len(commit_vectors(repository, settings)) == len(server.texts) == len(repository)


def test_two_processes_share_the_work(tmp_path):
    script = """if True:
        import pathlib, sys, time, numpy
        from patchholmes._models.hub import stored
        def compute(keys):
            print(*keys); time.sleep(0.2)
            return numpy.array([[int(key)] for key in keys], dtype="f")
        vectors = stored(pathlib.Path(sys.argv[1]), list(map(str, range(600))), compute)
        assert vectors[:, 0].tolist() == list(range(600))
    """
    command = [sys.executable, "-c", script, tmp_path / "store.sqlite"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    computed = " ".join(process.communicate(timeout=120)[0] for process in both).split()
    assert [process.returncode for process in both] == [0, 0]
    assert sorted(map(int, computed)) == list(range(600))


@pytest.mark.parametrize("damage", ["garbage", "cut", "bit"])
def test_a_damaged_store_is_rebuilt_with_a_notice(tmp_path, damage):
    path, keys = tmp_path / "store.sqlite", ["a", "bb"]
    expected = stored(path, keys, lengths)
    data = path.read_bytes()
    flipped = data.replace(expected[1].tobytes(), expected[0].tobytes())
    path.write_bytes({"garbage": b"x" * 5_000, "cut": data[:5_000], "bit": flipped}[damage])
    with pytest.warns(PatchHolmesWarning, match="damaged"):
        np.testing.assert_array_equal(stored(path, keys, lengths), expected)
    np.testing.assert_array_equal(stored(path, keys, None), expected)


def test_a_store_that_cannot_be_written_still_answers(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(PatchHolmesWarning, match="Cannot save"):
        assert stored(tmp_path / "file" / "store.sqlite", ["abc"], lengths).tolist() == [[3, 1]]


def test_the_sample_store_opens_and_a_newer_one_is_refused(tmp_path):
    path = Path(shutil.copy(Path(__file__).parent / "samples" / "vectors-v1.sqlite", tmp_path))
    assert stored(path, ["b" * 40, "a" * 40], None).tolist() == [[0, 1], [1, 0]]
    with closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="format 2"):
        stored(path, ["a" * 40], None)


def test_the_paper_preset_downloads_nothing(capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(hub, "_listed_size", lambda name: pytest.fail("asked the hub"))
    assert main(["find", "an upload flaw", "--repo", str(practice().path), "--settings", "paper"]) == 2
    assert "allow_large_download" in capsys.readouterr().err


def test_a_large_model_with_a_modest_name_needs_permission(monkeypatch):
    files = [SimpleNamespace(rfilename=f"model-{i}.safetensors", size=2 * 10**9) for i in range(3)]
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: SimpleNamespace(siblings=files))
    with pytest.raises(ModelAccessError, match="about 6 GB"):
        hub.downloadable("some/model", Settings())
    assert hub.downloadable("some/model", Settings(allow_large_download=True)) == "some/model"


@pytest.mark.parametrize(("name", "message"), [("./absent", "no model folder"), ("some/model", "offline")])
def test_a_missing_model_is_named(name, message):
    with pytest.raises(ModelAccessError, match=message):
        embed(["a"], Settings(embedder=name, offline=True))


@pytest.fixture(scope="module")
def stock():
    return hub.load("SentenceTransformer", Settings().embedder, Settings()).float()


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_the_fast_path_agrees_with_stock_float32(stock, precision):
    repository = practice().repository
    texts = ["", "Short", *map(commit_text, repository.read(repository.commits["commit"][::60]))]
    fast = embed(texts, Settings(embed_precision=precision))
    assert fast.dtype == np.float32
    assert (fast * stock.encode(texts)).sum(axis=1).mean() >= 0.99


def test_a_folder_is_a_model_with_its_own_prompts(stock, tmp_path, monkeypatch):
    monkeypatch.setattr(stock, "prompts", {"query": "Find: ", "document": "Change: "})
    stock.save(str(tmp_path), create_model_card=False)
    settings, name = Settings(embedder=tmp_path, embed_precision="float32"), hub.fingerprint(str(tmp_path))
    for query, prefixed in [(True, "Find: upload"), (False, "Change: upload")]:
        np.testing.assert_allclose(
            embed(["upload"], settings, query=query), stock.encode([prefixed]), atol=1e-5
        )
    assert hub.prompt(settings.replace(query_prompt=""), True, stock.prompts) == ""
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 64}')
    assert hub.fingerprint(str(tmp_path)) != name
