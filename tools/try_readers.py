"""Would a small learned reader, in NumPy alone, improve the ranker's held-out top ten?

A reader is a weighted sum of features that is added to the ranker's score. Its weights are fitted on the
other folds. The repositories that were set aside take no part. OUTCOMES comes from tools/retrain.py.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from scipy.optimize import minimize
from sklearn.feature_extraction import DictVectorizer
from sklearn.preprocessing import normalize
from tokenizers import Tokenizer

import patchholmes as ph
from patchholmes.corpus.tokens import code_words
from patchholmes.evaluate.ablation import folds_of
from patchholmes.evaluate.cases import clone_path
from patchholmes.evidence.wording import essence, query

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def word_pairs(rows: pd.DataFrame) -> Any:
    "A column for each pair of an advisory's word and a commit's that at least four searches have."
    pairs = [
        {f"{one} {other}" for one, other in product(query(said)[:30], code_words(written)[:25])}
        for said, written in zip(rows["advisory"], rows["text"], strict=True)
    ]
    seen = Counter(
        pair
        for some in rows.groupby("id").indices.values()
        for pair in set().union(*(pairs[at] for at in some))
    )
    return normalize(
        DictVectorizer().fit_transform({pair: 1 for pair in some if seen[pair] > 3} for some in pairs)
    )


def static_embeddings(rows: pd.DataFrame) -> Any:
    "One column: the cosine of the two texts' summed token vectors, with rare tokens counting for more."
    table = safe_open(hf_hub_download(MODEL, "model.safetensors"), "np").get_tensor(
        "embeddings.word_embeddings.weight"
    )
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    ids = {text: tokenizer.encode(text).ids for text in {*rows["advisory"], *rows["text"]}}
    holders = np.bincount([one for some in ids.values() for one in set(some)], minlength=len(table))
    table = (table - table.mean(axis=0)) * np.log(len(ids) / (holders + 1))[:, None]
    said, written = (
        normalize([table[ids[text]].sum(axis=0) for text in rows[name]]) for name in ("advisory", "text")
    )
    return 5 * (said * written).sum(axis=1, keepdims=True)


def fitted(features: Any, rows: pd.DataFrame) -> Any:
    "The weights that give the recorded fixes the largest share of each search."
    search, score, is_fix = rows["id"].factorize()[0], rows["score"].to_numpy(), rows["is_fix"].to_numpy()

    def loss(weights: Any) -> tuple[float, Any]:
        odds = np.exp(score + features @ weights)
        everyone, right = np.bincount(search, odds), np.bincount(search, odds * is_fix)
        slope = features.T @ (odds / everyone[search] - odds * is_fix / right[search])
        return np.log(everyone / right).sum() + weights @ weights / 2, slope + weights

    return minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 30}).x


def compare(rows: pd.DataFrame) -> None:
    "`rows` has the top ten of each search: id, repo, advisory, text, score and is_fix."
    fold, useful = (
        folds_of(rows["repo"].tolist(), 5),
        rows.groupby("id")["is_fix"].transform("any").to_numpy(),
    )
    readers: list[Callable[[pd.DataFrame], Any]] = [word_pairs, static_embeddings]
    before = rows["is_fix"][rows.groupby("id")["score"].idxmax()].to_numpy()
    for reader in readers:
        features, scores = reader(rows), rows["score"].copy()
        for number in range(5):
            others = useful & (fold != number)
            scores[fold == number] += features[fold == number] @ fitted(features[others], rows[others])
        after = rows["is_fix"][scores.groupby(rows["id"]).idxmax()].to_numpy()
        print(
            f"{reader.__name__}: R@1 {before.mean():.1%} to {after.mean():.1%} on {len(after)} cases, "
            f"{(after & ~before).sum()} wins and {(before & ~after).sum()} losses"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcomes")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--repos", required=True)
    args = parser.parse_args()

    cases, rows = {case.id: case for file in args.cases[::-1] for case in ph.load_cases(file)}, []
    outcomes = pd.read_json(args.outcomes, lines=True).query(
        "setting == 'right' and track == 'full' and not aside"
    )
    for one in outcomes.itertuples():
        case, top = cases[one.id], dict(list(one.leaders.items())[:10])
        index = ph.Repository.open(clone_path(case, args.repos)).index
        for commit, score in top.items():
            rows.append(
                {"id": case.id, "repo": case.repo.lower(), "advisory": essence(case.advisory.description)}
                | {"text": index.commits["message"][index.position[commit]][:200], "score": score}
                | {"is_fix": commit.startswith(case.fix_commits)}
            )
    compare(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
