"""Train a cross-encoder to read the ranker's top six, and measure it on repositories that it never saw.

The repositories of the first file of cases are the test. The others fall into eight blocks. The model is
pre-trained on commits of the first four, and then fine-tuned on each block once. The joining weights are
chosen on the last two, before it meets them. It writes data/recorded/reader.csv, and prints the curve.
"""

import argparse
import hashlib
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sentence_transformers import CrossEncoder
from tqdm.auto import tqdm

import patchholmes as ph
from patchholmes._advisories.values import hide_links
from patchholmes._text import data_path
from patchholmes.corpus.case import Case
from patchholmes.evaluate.ablation import by_clone
from patchholmes.evaluate.significance import paired_test
from patchholmes.select.rerank import MODEL, pair

DEPTH, BLOCKS, TEST = 6, 8, -1


def block_of(repository: ph.Repository) -> int:
    "One of `BLOCKS`, by a hash of the first commit, so that forks stay together."
    return hashlib.sha256(repository.cache_dir.name.encode()).digest()[0] % BLOCKS


def neighbours(repository: ph.Repository, count: int) -> Iterator[dict]:
    "Rows for `count` messages, each with its own diff and those of three neighbours in time."
    ids, draw = repository.index.ids, random.Random(0)
    starts = draw.sample(range(len(ids) - 6), min(2 * count, max(0, len(ids) - 6)))
    for start in starts:
        near = [one for one in repository.read(ids[start : start + 6]) if len(one.parents) == 1 and one.files]
        if len(near) < 4 or len((own := draw.choice(near[:4])).subject.split()) < 4:
            continue
        for commit in near[:4]:
            flaw, change = pair(ph.Advisory(own.subject), replace(commit, message=""))
            yield {"id": own.id, "flaw": flaw, "change": change[:250], "score": 0.0, "right": commit is own}
        if (count := count - 1) == 0:
            return


def read_searches(cases: list[Case], outcomes: str, repos: str) -> pd.DataFrame:
    "A row for each of the held-out ranker's top six. Any copy of the fix is right."
    searches = pd.read_json(outcomes, lines=True).query("setting == 'right' and track == 'full'")
    waiting, rows = {one.id: one for one in searches.itertuples()}, []
    known = [case for case in cases if case.id in waiting and waiting[case.id].repo == case.repo]
    for clone, some in by_clone(known, repos, ph.Settings.load()):
        repository = ph.Repository(clone)
        about = {"repo": repository.cache_dir.name, "block": block_of(repository)}
        for case in some:
            if search := waiting.pop(case.id, None):
                advisory = hide_links(case.advisory)
                for commit in repository.read(list(search.leaders)[:DEPTH]):
                    flaw, change = pair(advisory, commit)
                    row = {"id": case.id, "commit": commit.id, "flaw": flaw, "change": change}
                    rows.append(
                        row | about | {"score": search.leaders[commit.id], "right": commit.id in search.right}
                    )
    return pd.DataFrame(rows)


def opened(name: str) -> CrossEncoder:
    "A model without dropout, and with the attention that trains fastest in bfloat16 on a CPU."
    return CrossEncoder(name, model_kwargs={"attn_implementation": "eager"}).eval()


def logits(model: CrossEncoder, rows: pd.DataFrame) -> torch.Tensor:
    "The model's score of each row. Rows of like length go together, so that little padding is computed."
    tokens = model.tokenizer(rows["flaw"].tolist(), rows["change"].tolist(), truncation=True, max_length=256)
    order = torch.tensor([len(ids) for ids in tokens["input_ids"]]).argsort()
    parts = []
    for some in order.split(6):
        batch = {name: [values[at] for at in some.tolist()] for name, values in tokens.items()}
        padded = model.tokenizer.pad(batch, pad_to_multiple_of=8, return_tensors="pt").to(model.device)
        with torch.autocast(model.device.type, torch.bfloat16):
            parts.append(model.model(**padded).logits)
    return torch.cat(parts).float().cpu()[order.argsort(), 0]


def optimiser_for(model: CrossEncoder) -> torch.optim.Optimizer:
    "AdamW on the top four layers. The rest stay fixed, which saves time."
    for part in (model.model.base_model.embeddings, model.model.base_model.encoder.layer[:-4]):
        part.requires_grad_(False)
    return torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], 5e-5, fused=True)


def teach(model: CrossEncoder, optimiser: torch.optim.Optimizer, rows: pd.DataFrame, weight: float) -> None:
    "One pass, which raises the right rows' share of a softmax over `score + weight * reader` for each id."
    searches = [some for _, some in rows.groupby("id") if some["right"].nunique() == 2]
    random.Random(0).shuffle(searches)
    for start in tqdm(range(0, len(searches), 4), "Training", mininterval=20):
        batch, losses = searches[start : start + 4], []
        reads = logits(model, pd.concat(batch)).split([len(some) for some in batch])
        for some, read in zip(batch, reads, strict=True):
            joined = torch.tensor(some["score"].tolist()) + weight * read
            losses.append(joined.logsumexp(0) - joined[some["right"].tolist()].logsumexp(0))
        sum(losses).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()


def pretrain(cases: list[Case], repos: str, tests: set[str], folder: Path) -> None:
    "Teach the model to tell a message's own diff from its neighbours', in the first half of the blocks."
    rows = []
    for clone, _ in by_clone(cases, repos, ph.Settings.load(), needed=False):
        repository = ph.Repository(clone)
        if repository.cache_dir.name not in tests and block_of(repository) < BLOCKS // 2:
            rows += neighbours(repository, 8)
    model = opened(MODEL)
    teach(model, optimiser_for(model), pd.DataFrame(rows), 0.5)
    model.save(str(folder))


def scored(model: CrossEncoder, rows: pd.DataFrame) -> "pd.Series[float]":
    "The model's scores. Copies have the same texts, and are read once."
    texts = rows[["flaw", "change"]]
    distinct = texts.drop_duplicates()
    with torch.inference_mode():
        distinct = distinct.assign(read=logits(model, distinct).numpy())
    return texts.merge(distinct, how="left")["read"].set_axis(rows.index).astype(float)


def best_weight(rows: pd.DataFrame, column: str) -> float:
    "The weight that makes the right changes likeliest. That is steadier than counting first places."

    def likelihood(weight: float) -> float:
        odds = np.exp(rows["score"] + weight * rows[column])
        shares = (odds * rows["right"]).groupby(rows["id"]).sum() / odds.groupby(rows["id"]).sum()
        return float(np.log(shares[shares > 0]).sum())

    return max(np.arange(0, 1.01, 0.05).round(2), key=likelihood)


def report(test: pd.DataFrame, column: str, weight: float) -> None:
    def right_first(scores: "pd.Series[float]") -> "pd.Series[bool]":
        return test["right"][scores.groupby(test["id"]).idxmax()]

    ranker, joined = right_first(test["score"]), right_first(test["score"] + weight * test[column])
    gap = paired_test(joined, ranker, test["repo"][ranker.index])
    change = "({low:+.1%} to {high:+.1%}), {wins} wins, {losses} losses".format(**gap)
    alone = right_first(test[column]).mean()
    print(f"{column}: alone {alone:.1%}, weight {weight}, {ranker.mean():.1%} to {joined.mean():.1%}", change)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcomes", help="the held-out searches that tools/retrain.py wrote")
    parser.add_argument("cases", nargs="+", help="files of cases, the test's first")
    parser.add_argument("--repos", required=True, help="clones as DIR/OWNER/NAME")
    parser.add_argument("--work", required=True, type=Path, help="a folder for the texts and the models")
    parser.add_argument("--no-pretraining", action="store_true")
    args = parser.parse_args()

    first, *others = (ph.load_cases(file) for file in args.cases)
    cases = [case for some in (first, *others) for case in some]
    args.work.mkdir(parents=True, exist_ok=True)
    if not (texts := args.work / "texts.parquet").exists():
        read_searches(cases, args.outcomes, args.repos).to_parquet(texts)
    rows = pd.read_parquet(texts)
    tests = set(rows["repo"][rows["id"].isin([case.id for case in first])])
    rows.loc[rows["repo"].isin(tests), "block"] = TEST
    is_test, is_tuning = rows["id"].isin([case.id for case in first]), rows["block"] >= BLOCKS - 2
    print(rows.groupby("block")[["id", "repo"]].nunique().T, flush=True)

    def measure(column: str, wanted: "pd.Series[bool]") -> None:
        rows[column] = scored(model, rows[wanted])
        rows.drop(columns=["flaw", "change"]).to_csv(args.work / "scores.csv", index=False)

    model, columns = opened(MODEL), ["untrained"]
    measure("untrained", is_test | is_tuning)
    if not args.no_pretraining:
        if not (folder := args.work / "pretrained").exists():
            pretrain(cases, args.repos, tests, folder)
        model, columns = opened(str(folder)), [*columns, "pre-trained"]
        measure("pre-trained", is_test | is_tuning)
    weights = {column: best_weight(rows[is_tuning], column) for column in columns}

    optimiser, stages = optimiser_for(model), []
    for start, end in ((0, 3), (3, BLOCKS - 2), (BLOCKS - 2, BLOCKS)):
        teach(model, optimiser, rows[rows["block"].between(start, end - 1)], 0.5)
        model.save(str(args.work / "reader"))
        stages.append(f"{rows['id'][rows['block'].between(0, end - 1)].nunique()} CVEs")
        measure(stages[-1], is_test | (is_tuning & (end == BLOCKS - 2)))
    weights |= dict.fromkeys(stages, best_weight(rows[is_tuning], stages[-2]))
    for column, weight in weights.items():
        report(rows[is_test], column, weight)

    table = rows[is_test].assign(
        trained=rows[stages[-1]], commit=rows["commit"].str[:10], label=rows["right"] * 1
    )
    table = table[["id", "commit", "label", "score", "untrained", "trained"]].round(
        {"untrained": 2, "trained": 2}
    )
    table.to_csv(data_path("recorded") / "reader.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main()
