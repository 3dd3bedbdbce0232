"""Train a cross-encoder to read the ranker's top six, and measure it on repositories that it never saw."""

import argparse
import hashlib
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from sentence_transformers import CrossEncoder
from tqdm.auto import tqdm

import patchholmes as ph
from patchholmes.evaluate.cases import clone_path
from patchholmes.select.rerank import pair

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEPTH, BLOCKS = 6, 8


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


def logits(model: CrossEncoder, rows: pd.DataFrame) -> torch.Tensor:
    "The model's score of each row. Rows of like length go together, so that little padding is computed."
    tokens = model.tokenizer(rows["flaw"].tolist(), rows["change"].tolist(), truncation=True, max_length=256)
    order = torch.tensor([len(ids) for ids in tokens["input_ids"]]).argsort()
    parts = []
    for some in order.split(8):
        batch = {name: [values[at] for at in some] for name, values in tokens.items()}
        with torch.autocast(model.device.type, torch.bfloat16):
            parts.append(model.model(**model.tokenizer.pad(batch, return_tensors="pt").to(model.device)).logits)
    return torch.cat(parts).float().cpu()[order.argsort(), 0]


def optimiser_for(model: CrossEncoder) -> torch.optim.Optimizer:
    "AdamW on the top four layers. The rest stay fixed, and there is no dropout: both save time."
    model.eval()
    for part in (model.model.base_model.embeddings, model.model.base_model.encoder.layer[:-4]):
        part.requires_grad_(False)
    return torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], 5e-5, fused=True)


def teach(model: CrossEncoder, optimiser: torch.optim.Optimizer, rows: pd.DataFrame, weight: float) -> None:
    "One pass, which raises the right rows' share of a softmax over `score + weight * reader` for each id."
    searches = [some for _, some in rows.groupby("id") if some["right"].nunique() == 2]
    random.Random(0).shuffle(searches)
    for start in tqdm(range(0, len(searches), 4), "Training", mininterval=20):
        batch = searches[start : start + 4]
        for some, read in zip(batch, logits(model, pd.concat(batch)).split(list(map(len, batch))), strict=True):
            joined = torch.tensor(some["score"].tolist()) + weight * read
            loss = joined.logsumexp(0) - joined[some["right"].tolist()].logsumexp(0)
            total = loss if some is batch[0] else total + loss
        total.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
