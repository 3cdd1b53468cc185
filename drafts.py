"""Choosing among a caption's drafts (ours, not the paper's)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from model import DECap
from noise import apply
from tensors import Captions, Trace
from text import RANDOM

FAITHFUL = 3  # the weight, against fluency, of keeping the given words that seem right; chosen on validation photos


class Draft(NamedTuple):
    start: list[str]
    trace: Trace

    def words(self) -> list[str]:
        x = self.start
        for edits in self.trace:
            x = apply(x, edits)
        return x


def sureness(draft: Draft) -> float:
    """The log-confidence of its edits, for each starting word."""
    total = sum(math.log(edit.confidence + 1e-9) for edits in draft.trace for edit in edits)
    return total / len(draft.start)


def fluency(model: DECap, photo: Tensor, evidence: Tensor, x: list[str]) -> float:
    """Reread a finished caption: the mean log-chance of each word, when it alone is flagged.

    A word was written before some of its neighbours were. Only now can the model see whether it suits them all.
    """
    [ids] = Captions.of([x], model.vocabulary, photo.device).ids
    rows = torch.arange(len(x), device=photo.device)
    flagged = ids.repeat(len(x), 1)
    flagged[rows, rows + 1] = RANDOM
    h = model.encode(photo, flagged, ids.new_ones(1))[rows, rows + 1]  # (words, D)
    log_chances = model.word_logits(h, evidence).float().log_softmax(-1)
    return float(log_chances[rows, ids[1:]].mean())


def faithfulness(draft: Draft, chances_right: list[float]) -> float:
    """The share of the given words that it keeps, each counted by its chance of being right."""
    kept = chances_right
    for edits in draft.trace:
        kept = apply(kept, [edit._replace(word=0.0) for edit in edits])
    return sum(kept) / len(draft.start)


def best_on_rereading(
    model: DECap, photo: Tensor, drafts: list[Draft], chances_right: list[float] | None = None
) -> int:
    """The index of the most fluent draft. Drafts of a given caption, with `chances_right`, must be faithful too."""
    captions = [tuple(draft.words()) for draft in drafts]
    if len(set(captions)) == 1:
        return 0
    evidence = model.word_evidence(photo)
    fluencies = {x: fluency(model, photo, evidence, list(x)) for x in set(captions)}
    scores = [fluencies[x] for x in captions]
    if chances_right is not None:
        scores = [
            score + FAITHFUL * faithfulness(draft, chances_right) for score, draft in zip(scores, drafts, strict=True)
        ]
    return scores.index(max(scores))
