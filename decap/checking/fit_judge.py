"""Fit the judge of judge.py: on validation sentences as they are, and with the mistakes of cases.py.

train.py does this when a run ends. To do it again for a checkpoint, with the data flags that trained it:

    python fit_judge.py out/best.pt --dataset captions.csv --images photos/
"""

import argparse
import copy
import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from data import photo_key
from decap import cli, dataset
from decap.checking.cases import ANY, Case, cases_of
from decap.checking.clues import Witness
from decap.checking.judge import Weights, photo_clues, score
from decap.cli import InputError, chunks, warn
from decap.files.records import read
from decap.images.vision import Backbone
from decap.recipe import corpus
from decap.recipe.evidence import Embed
from model import DECap, best_device, load_checkpoint, save_checkpoint

FEWEST_SENTENCES = 10
HIDDEN = 16  # the width of the hidden layer of the scorer `words`
PEAK = 0.01  # a word's peak is the evidence that this share of the training photos passes
ALARM = 0.82  # a suspicion that at most ALARMED_SHARE of right sentences are to pass
ALARMED_SHARE = 0.025
FALSE_MISMATCHES = 0.02  # of sentences with one mistake, that may be called a mismatch


def _best_regions(model: DECap, photos: list[np.ndarray]) -> Tensor:
    """(photos, W): each word's evidence where it is strongest."""
    assert model.evidence is not None
    features = torch.from_numpy(np.stack(photos)).to(model.evidence.vectors)
    return model.evidence(model.evidence.centred(features)).amax(1).cpu()


def _peak_evidence(model: DECap, texts: corpus.Corpus, earlier: Tensor | None) -> Tensor:
    """(W): each word's evidence in the few training photos that suit it best. A few hundred photos can't tell."""
    photos = list(dict(zip(texts.owners, texts.photos, strict=False)).values())
    if earlier is not None and len(photos) < 5 / PEAK:
        return earlier
    best = torch.cat([_best_regions(model, few) for few in chunks(photos[:: len(photos) // 4000 + 1], 64)])
    return best.topk(math.ceil(PEAK * len(best)), dim=0).values[-1].clone()


def typical_evidence(model: DECap, texts: corpus.Corpus, earlier: Tensor | None) -> Tensor:
    """(W, 2): each word's mean evidence in the training photos that it describes, and in all of them."""
    described: dict[Hashable, set[int]] = defaultdict(set)
    photos = {}
    for caption, owner, photo in zip(texts.captions, texts.owners, texts.photos, strict=False):
        described[owner].update(model.vocabulary.encode(caption))
        photos[owner] = photo
    owners = list(photos)[:: len(photos) // 10_000 + 1]

    everywhere, where_said, times_said = torch.zeros(3, len(model.vocabulary.words))
    for few in chunks(owners, 64):
        best = _best_regions(model, [photos[owner] for owner in few])
        everywhere += best.sum(0)
        for owner, evidence in zip(few, best, strict=True):
            said = list(described[owner])
            where_said[said] += evidence[said]
            times_said[said] += 1

    # A word that few photos have leans on what an earlier judge knew, or else on what is usual for rare words.
    usually = everywhere / len(owners)
    gain = where_said - times_said * usually
    rare = times_said <= 5
    prior = torch.full_like(usually, float(gain[rare].sum() / times_said[rare].sum().clamp(min=1)))
    if earlier is not None:
        prior = earlier[:, 0] - earlier[:, 1]
    telling = (gain + 3 * prior) / (times_said + 3)
    return torch.stack([usually + telling, usually], 1)


def fit_scorer(
    name: str, clues: Tensor, loss_of: Callable[[Tensor], Tensor], cases: int, hidden: int, earlier: Weights | None
) -> Weights:
    """Weights for `judge.score`. They are pulled to an earlier judge's, or to zero: the fewer cases, the harder."""
    rows = clues.flatten(0, -2)
    count = rows.shape[1]
    hidden = len(earlier[f"{name}.out"]) if earlier else hidden
    start = {
        "mean": rows.mean(0),
        "spread": rows.std(0).clamp(min=1e-2),
        "in": torch.zeros(count, hidden),
        "in_bias": torch.zeros(hidden),
        "out": torch.zeros(hidden),
        "linear": torch.zeros(count),
        "bias": torch.zeros(()),
    }
    start = {f"{name}.{key}": value for key, value in start.items()}
    if earlier:
        for key, value in start.items():
            old = torch.atleast_1d(earlier[key])
            torch.atleast_1d(value)[: len(old)] = old  # clues that it never had start with no weight
    weights = {key: value.clone() for key, value in start.items()}
    if not earlier:
        weights[f"{name}.in"].normal_(std=count**-0.5, generator=torch.Generator().manual_seed(0))
    learned = [key for key in weights if not key.endswith(("mean", "spread"))]
    pulled = [key for key in learned if earlier or not key.endswith(".bias")]
    strength = (15 if earlier or hidden else 1) / cases  # a free hidden layer errs on sentences unlike its cases

    optimizer = torch.optim.LBFGS(
        [weights[key].requires_grad_() for key in learned], max_iter=120, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        pull = sum((weights[key] - start[key]).square().sum() for key in pulled)
        loss = loss_of(score(weights, name, clues)) + strength * pull
        loss.backward()
        return loss

    optimizer.step(closure)
    return {key: value.detach() for key, value in weights.items()}


def fit_words(cases: list[Case], earlier: Weights | None) -> Weights:
    """By a softmax over each case's candidates and "nothing is wrong"."""
    clues = [case.clues.values for case in cases]
    sizes = torch.tensor([len(values) for values in clues])
    owner = torch.arange(len(cases)).repeat_interleave(sizes)  # the case of each word
    firsts = (sizes.cumsum(0) - sizes).tolist()
    answers = [
        (first + case.answer[0], case.answer[1]) for first, case in zip(firsts, cases, strict=True) if case.answer
    ]
    rows, columns = torch.tensor(answers, dtype=torch.long).view(-1, 2).T
    is_wrong = torch.tensor([case.answer is not None for case in cases])
    shares = F.normalize(torch.tensor([case.weight for case in cases]), p=1, dim=0)

    def loss_of(log_odds: Tensor) -> Tensor:  # (all words, K)
        odds = torch.zeros(len(cases)).index_add(0, owner, log_odds.clamp(max=50).exp().sum(1))
        answered = torch.where(columns == ANY, log_odds[rows].logsumexp(1), log_odds[rows, columns])
        return shares @ odds.log1p() - shares[is_wrong] @ answered

    return fit_scorer("words", torch.cat(clues), loss_of, len(cases), HIDDEN, earlier)


def fit_photos(cases: list[Case], witness: Witness, earlier: Weights | None) -> Weights:
    """Each sentence beside its own photo, against the same sentence beside another."""
    vectors = witness.embed([" ".join(case.question.x) for case in cases])
    own, other = [], []
    for i, (case, vector) in enumerate(zip(cases, vectors.split(1), strict=True)):
        features, x = case.question.features, case.question.x
        own.append(photo_clues(witness.evidence, features, vector, case.clues.evidence))
        elsewhere = cases[(i + len(cases) // 2) % len(cases)].question.features
        if not torch.equal(elsewhere, features):
            evidence = witness.by_region(elsewhere, [x[at - 1] for at in case.clues.places]).amax(0).cpu()
            other.append(photo_clues(witness.evidence, elsewhere, vector, evidence))

    def loss_of(log_odds: Tensor) -> Tensor:
        return F.softplus(log_odds[: len(own)]).mean() + F.softplus(-log_odds[len(own) :]).mean()

    weights = fit_scorer("photos", torch.stack(own + other), loss_of, len(cases), 0, earlier)
    slipped = torch.stack([clues for clues, case in zip(own, cases, strict=True) if case.answer] or own)
    weights["photos.bias"] -= score(weights, "photos", slipped).quantile(1 - FALSE_MISMATCHES).clamp(min=0)
    return weights


def _prior(right: list[Case], weights: Weights) -> Tensor:
    """The log-odds that a caption is wrong: even, or less if right sentences would then raise too many alarms."""
    worst = torch.stack([score(weights, "words", case.clues.values).logsumexp(1).max() for case in right])
    return (torch.tensor(ALARM).logit() - worst.quantile(1 - ALARMED_SHARE)).clamp(max=0)


def _weigh(cases: list[Case]) -> None:
    """So that the right sentences together weigh as much as the wrong ones."""
    for is_right in True, False:
        alike = [case for case in cases if (case.answer is None) == is_right]
        total = sum(case.weight for case in alike)
        for case in alike:
            case.weight /= total


def fitted(model: DECap, texts: corpus.Corpus, embed: Embed) -> Weights | None:
    """A judge for this model. Any judge that it has already is the starting point."""
    assert model.evidence is not None
    earlier = model.judge or {}
    rng = random.Random(model.settings.seed)
    with torch.no_grad():
        weights = {"typical": typical_evidence(model, texts, earlier.get("typical"))}
        weights["peak"] = _peak_evidence(model, texts, earlier.get("peak"))
        witness = Witness(model.eval(), weights["typical"], embed, weights["peak"])
        groups = cases_of(texts, witness, rng)
    if len(groups) < FEWEST_SENTENCES:
        warn(f"{len(groups)} validation sentences are too few to fit a judge on")
        return earlier | weights if earlier else None

    cases = [case for group in groups for case in group]
    _weigh(cases)
    weights |= fit_words(cases, earlier)
    weights["prior"] = _prior([case for case in cases if case.answer is None], weights)

    # A sentence that was lifted from another photo is half a mismatch, and would teach that none is.
    own = [group for group in groups if not any(case.answer and case.answer[1] == ANY for case in group)]
    cases = [case for group in own[: max(FEWEST_SENTENCES, model.settings.judged)] for case in group[:2]]
    return weights | fit_photos(cases, witness, earlier)


def widened(weights: Weights, words: int) -> Weights:
    """The judge, for a vocabulary that has grown. A new word is taken to be like the average old one."""
    tables = {name: weights[name] for name in ("typical", "peak") if name in weights}
    return weights | {
        name: torch.cat([table, table.mean(0).expand(words - len(table), *table.shape[1:])])
        for name, table in tables.items()
    }


def add_judge(path: Path, texts: corpus.Corpus, embed: Embed, device: str = "cpu") -> None:
    """Fit a judge for a checkpoint, and store it there. Its clues, the most work, are found on `device`."""
    model, training = load_checkpoint(path)
    model.judge = fitted(copy.deepcopy(model).to(device), texts, embed)
    save_checkpoint(path, model, **training | dict(judge_fitted=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a checkpoint's judge again, and store it in that file.")
    parser.add_argument("checkpoint", type=Path)
    dataset.add_arguments(parser)
    corpus.add_arguments(parser)
    parser.add_argument("--device", help="default: the best one present")
    parser.add_argument("--backbone-weights", metavar="FILE", help="a local copy of the backbone's weights")
    parser.add_argument("--add-val", metavar="FILE", type=Path, help="more right captions of the validation photos")
    args = parser.parse_args()
    if not args.dataset:
        parser.error("--dataset is required")
    model, _ = load_checkpoint(args.checkpoint)
    if model.evidence is None:
        raise InputError(f"{args.checkpoint}: a judge needs a model that was trained with --evidence 1")
    backbone = Backbone.of(model.backbone, args.backbone_weights, best_device(args.device))
    texts = corpus.Sources.read(args).corpus(backbone, args.cache_dir, bool(model.settings.apart))
    if args.add_val:
        ids = {photo_key(record.image_id): record.image_id for record in texts.val}
        for record in read(args.add_val):
            if photo_key(record.image_id) not in ids:
                raise InputError(f"{args.add_val}: {record.image_id} is no validation photo")
            texts.val.append(replace(record, image_id=ids[photo_key(record.image_id)]))
    add_judge(args.checkpoint, texts, partial(backbone.embed, cache_dir=args.cache_dir), backbone.device)


if __name__ == "__main__":
    cli.run(main)
