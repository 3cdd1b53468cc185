"""Choosing among a caption's drafts (ours, not the paper's)."""

import math
from collections import Counter
from functools import reduce

from torch import Tensor

from decap.cli import chunks
from decap.english.flaws import flaws
from decap.english.starts import Start
from decap.recipe.doubting import chances_wrong, op_chances
from decap.recipe.network import OurDECap
from decap.recipe.rereading import log_chances
from noise import Trace, apply

FAITHFUL = 3  # the weight, against fluency, of keeping the given words that seem right; chosen on validation photos
GAUGED_FAITHFUL = 2  # less, where a nearly right caption gets no bold draft at all
FLAW = 1.0  # what each of flaws.py's flaws costs a draft, in log-chance for each word


def sureness(start: Start, trace: Trace) -> float:
    """For writing: the log-confidence of a draft's edits, for each starting word."""
    total = sum(math.log(edit.confidence + 1e-9) for edits in trace for edit in edits)
    return total / len(start.words)


def best_written(attempts: list[tuple[Start, Trace]], gauged: bool) -> tuple[Start, Trace]:
    """For writing: the surest draft or, if `gauged`, the surest of those with the fewest flaws."""

    def merit(attempt: tuple[Start, Trace]) -> tuple[int, float]:
        start, trace = attempt
        return -flaws(reduce(apply, trace, start.words)).total() if gauged else 0, sureness(start, trace)

    return max(attempts, key=merit)


def fluency(model: OurDECap, photo: Tensor, evidence: Tensor, x: list[str]) -> float:
    """Reread a finished caption: the mean log-chance of each word, when it alone is flagged.

    A word was written before some of its neighbours were. Only now can the model see whether it suits them all.
    """
    own, _ = log_chances(model, photo, evidence, model.ids_of([x])[0])
    return float(own.mean())


def faithfulness(trace: Trace, chances_right: list[float]) -> float:
    """The share of the given words that a draft keeps, each counted by its chance of being right."""
    kept = chances_right
    for edits in trace:
        kept = apply(kept, [edit._replace(word=0.0) for edit in edits])
    return sum(kept) / len(chances_right)


def best_edit(
    model: OurDECap, photo: Tensor, start: Start, drafts: list[Trace], chances_right: list[float], gauged: bool = False
) -> Trace:
    """For editing: the draft that is most fluent and faithful. If `gauged`, it loses by any flaw that it adds."""
    if all(trace == drafts[0] for trace in drafts):
        return drafts[0]
    evidence = model.word_evidence(photo)
    weight = GAUGED_FAITHFUL if gauged else FAITHFUL
    given_flaws = flaws(start.words) if gauged else Counter()
    fluencies: dict[tuple[str, ...], float] = {}  # drafts often agree
    scores = []
    for trace in drafts:
        x = tuple(reduce(apply, trace, start.words))
        if x not in fluencies:
            fluencies[x] = fluency(model, photo, evidence, list(x))
            if gauged:
                fluencies[x] -= FLAW * (flaws(x) - given_flaws).total()
        scores.append(fluencies[x] + weight * faithfulness(trace, chances_right))
    return drafts[scores.index(max(scores))]


def best_edits(
    model: OurDECap, photos: Tensor, starts: list[Start], drafts: list[Trace], gauged: bool = False
) -> list[Trace]:
    """`best_edit` of each caption. They have as many drafts each, one after another."""
    if len(drafts) == len(starts):
        return drafts
    right = 1 - chances_wrong(op_chances(model, photos, model.ids_of([start.words for start in starts])))  # (B, L)
    chosen = []
    for i, own in enumerate(chunks(drafts, len(drafts) // len(starts))):
        chances_right = right[i, 1 : len(starts[i].words) + 1].tolist()
        chosen.append(best_edit(model, photos[i, None], starts[i], own, chances_right, gauged))
    return chosen
