"""A user's truncation reaches the embedder, and never meets a stale vector."""

import numpy as np
import pytest
from mock_embeddings import serve

import patchholmes as ph
from patchholmes.errors import InputError
from patchholmes.retrieve.dense import commit_text, commit_vectors, embed
from patchholmes.retrieve.retrievers import dense, hybrid


@pytest.fixture
def server():
    with serve(diff_budget=400) as running:
        yield running


def commits():
    repository = ph.practice().repository
    return list(repository.read(repository.commits["commit"]))


def cut_at(size):
    return lambda diff: diff[:size]


def test_only_the_texts_that_differ_are_embedded(server):
    repository = ph.practice().repository
    usual = commit_vectors(repository, server.settings)
    server.texts.clear()
    plain = commit_vectors(repository, server.settings, truncate=lambda diff, *, budget: diff[:budget])
    texts = [f"{commit.message.strip()}\n\n{commit.diff[:400]}" for commit in commits()]
    differ = [text != commit_text(commit, budget=400) for text, commit in zip(texts, commits(), strict=True)]
    assert 0 < sum(differ) < len(texts)
    assert sorted(server.texts) == sorted({text for text, new in zip(texts, differ, strict=True) if new})
    np.testing.assert_array_equal(plain, embed(texts, server.settings))
    np.testing.assert_array_equal(commit_vectors(repository, server.settings), usual)


@pytest.mark.parametrize("retriever", [dense, hybrid])
def test_closures_of_one_factory_are_told_apart(server, retriever):
    advisory, repository = ph.practice().cases[0].advisory, ph.practice().repository
    short, long, again = (
        retriever(advisory, repository, server.settings, truncate=cut_at(size)) for size in (0, 300, 0)
    )
    assert again.equals(short) and not long.equals(short)


def test_a_function_that_reads_a_changed_value_is_run_again(server):
    repository, keep = ph.practice().repository, {"size": 0}

    def cut(diff, limit):
        return diff[: min(limit, keep["size"])]

    before = commit_vectors(repository, server.settings, truncate=cut)
    keep["size"] = 300
    after = commit_vectors(repository, server.settings, truncate=cut)
    np.testing.assert_array_equal(after, commit_vectors(repository, server.settings, truncate=cut_at(300)))
    assert not np.array_equal(before, after)


@pytest.mark.parametrize(
    ("truncate", "message"),
    [(lambda diff: None, "not NoneType"), (lambda: "", "function of a diff"), ("head", "function of a diff")],
)
def test_a_wrong_function_is_named(server, truncate, message):
    with pytest.raises(InputError, match=message):
        commit_vectors(ph.practice().repository, server.settings, truncate=truncate)
