"""Fit the judge of judge.py: on validation captions as they are, and with one word made wrong.

train.py does this when a run ends. To do it again for a checkpoint, with the data flags that trained it:

    python fit_judge.py out/best.pt --dataset captions.csv --images photos/
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

import data
from decap import cli, corpus
from decap.cli import CAUTION, InputError, chunks, warn
from decap.devices import best_device
from decap.images.vision import Backbone
from decap.ours.clues import Clues, Question, Witness, places_to_weigh
from decap.ours.evidence import Embed
from decap.ours.judge import Reader, Sentence, Weights, chances_of, choose_rewrites, photo_clues, score, sentence_clues
from decap.text import UNKNOWN, sentences, words
from model import DECap, load_checkpoint, save_checkpoint

MOST_SENTENCES = 1500  # for the first scorer, which needs no text tower
SLIPS = 3  # made of each
FEWEST_SENTENCES = 10
# A slip must be an error. So it is not a word that is said of this share of the same photos, nor one whose vector is
# this near: "motorcycle" and "bike" are at 0.84, "fork" and "spoon" at 0.63.
SAME_PHOTOS = 0.35
SAME_MEANING = 0.66
READ_SHARE = 0.25  # of right sentences, whose rewrites the text tower is to read
HARMED_SHARE = 0.05  # of right sentences, that the default caution is to change at most
MARGIN = 0.5  # in log-odds, as captions from elsewhere are changed more often than those that it was fitted on
FALSE_MISMATCHES = 0.01  # of sentences with one wrong word, that may be called a mismatch


@dataclass
class Case:
    sentence: Sentence
    answer: tuple[int, int] | None  # the candidate that puts it right; None if it is right


def typical_evidence(model: DECap, texts: corpus.Corpus, earlier: Tensor | None) -> Tensor:
    """(W, 2): each word's mean evidence in the training photos that it describes, and in all of them."""
    assert model.evidence is not None
    described: dict[Hashable, set[int]] = defaultdict(set)
    photos = {}
    for caption, owner, photo in zip(texts.captions, texts.owners, texts.photos, strict=False):
        described[owner].update(model.vocabulary.encode(caption))
        photos[owner] = photo
    owners = list(photos)[:: len(photos) // 10_000 + 1]

    everywhere, where_said, times_said = torch.zeros(3, len(model.vocabulary.words))
    for few in chunks(owners, 64):
        features = torch.from_numpy(np.stack([photos[owner] for owner in few])).float()
        best = model.evidence(model.evidence.centred_photos(features)).amax(1)  # (photos, W)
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


class Slipper:
    """Makes a word wrong, as a writer might: into one that the training captions use alike, but of other photos."""

    def __init__(self, witness: Witness, texts: corpus.Corpus) -> None:
        self.witness = witness
        self.model = witness.model
        self.logits: dict[int, Tensor] = {}

        said: dict[Hashable, list[list[int]]] = defaultdict(list)
        for caption, owner in zip(texts.captions, texts.owners, strict=True):
            said[owner].append(self.model.vocabulary.encode(caption))
        self.holding: dict[int, list[set[int]]] = defaultdict(list)  # a word: all the words of each photo that has it
        for captions in said.values():
            if len(captions) > 1:
                bag = set().union(*captions)
                for word in bag:
                    self.holding[word].append(bag)
        self.photos = torch.tensor([len(self.holding[word]) for word in range(len(self.model.content))])

    def _same_thing(self, word: int) -> Tensor:
        """(W): the words that would be no error, such as "couch" for "sofa", or "trees" for "tree"."""
        together = [other for bag in self.holding[word] for other in bag]
        both = torch.bincount(torch.tensor(together, dtype=torch.long), minlength=len(self.photos))
        said_of_one_photo = both > SAME_PHOTOS * self.photos.clamp(max=self.photos[word])
        vectors = self.witness.evidence.vectors
        return said_of_one_photo | (vectors @ vectors[word] > SAME_MEANING)

    def _logits(self, word: int) -> Tensor:
        """(W): of slipping from this word to each other. A slip is a common word, and is used as this one is."""
        if word not in self.logits:
            likeness = self.witness.embeddings @ self.witness.embeddings[word]
            logits = 15 * likeness + 0.25 * self.model.log_frequency  # chosen on the validation sets
            self.logits[word] = logits.masked_fill(self._same_thing(word) | ~self.model.content, -1e4)
        return self.logits[word]

    def slip(self, x: list[str], true: set[str], rng: random.Random) -> tuple[int, str] | None:
        """A position and its wrong word, which is none of the `true` ones. Words that can be seen slip most."""
        ids = self.model.vocabulary.encode(x)
        places = [at for at in places_to_weigh(x) if ids[at - 1] != UNKNOWN]
        if not places:
            return None
        if_there, usually = self.witness.typical[[ids[at - 1] for at in places]].T
        [at] = rng.choices(places, ((if_there - usually).clamp(min=0) + 0.15).tolist())
        logits = self._logits(ids[at - 1]).clone()
        logits[self.model.vocabulary.encode(true)] = -1e4
        logits, options = logits.topk(min(40, len(logits)))
        if logits[0] == -1e4:
            return None
        [word] = rng.choices(options.tolist(), logits.softmax(0).tolist())
        return at, self.model.vocabulary.words[word]


def cases_of(texts: corpus.Corpus, witness: Witness, rng: random.Random) -> list[list[Case]]:
    """For each validation sentence: itself, then its slips."""
    true: dict[int | str, set[str]] = defaultdict(set)
    right = []
    for caption, image_id in dict.fromkeys((record.caption, record.image_id) for record in texts.val):
        x = words(caption)
        true[image_id].update(x)
        right += [(x[span.start : span.stop], image_id) for span in sentences(caption)]
    rng.shuffle(right)

    slipper = Slipper(witness, texts)
    groups = []
    for x, image_id in tqdm(right[:MOST_SENTENCES], "judge", mininterval=2):
        features = torch.from_numpy(np.array(texts.tokens[image_id]))
        slips = [slipper.slip(x, true[image_id], rng) for _ in range(SLIPS)]
        if None not in slips:
            questions = [_question(witness.model, features, x, slip, rng) for slip in [None, *slips]]
            answered = zip(questions, witness.clues(questions), strict=True)
            groups.append([_case(witness.model, question, clues, x) for question, clues in answered])
    return groups


def _question(
    model: DECap, features: Tensor, right: list[str], slip: tuple[int, str] | None, rng: random.Random
) -> Question:
    x = list(right)
    if slip:
        x[slip[0] - 1] = slip[1]
    # Rare words are at times treated as unknown, so that the judge learns to weigh words outside the vocabulary.
    hidden = {word for word in x if rng.random() < 20 / (20 + model.vocabulary.counts.get(word, 0))}
    return Question(features, x, sorted({*places_to_weigh(x), *(slip or ())[:1]}), hidden)


def _case(model: DECap, question: Question, clues: Clues, right: list[str]) -> Case:
    sentence = Sentence(question.features, question.x, clues, torch.zeros(clues.values.shape[:2]))
    for i, at in enumerate(clues.places):
        if question.x[at - 1] != right[at - 1]:
            offered = [*clues.alternatives[i].tolist(), model.vocabulary.ids[right[at - 1]]]
            return Case(sentence, (i, offered.index(offered[-1])))
    return Case(sentence, None)


def fit_scorer(
    name: str, clues: Tensor, loss_of: Callable[[Tensor], Tensor], cases: int, hidden: int, earlier: Weights | None
) -> Weights:
    """Weights for `judge.score`. They are pulled to an earlier judge's, or to zero: the fewer cases, the harder."""
    rows = clues.flatten(0, -2)
    count = rows.shape[1]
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
        start = {key: earlier[key] for key in start}
    weights = {key: value.clone() for key, value in start.items()}
    if not earlier:
        weights[f"{name}.in"].normal_(std=count**-0.5, generator=torch.Generator().manual_seed(0))
    learned = [key for key in weights if not key.endswith(("mean", "spread"))]
    pulled = [key for key in learned if earlier or not key.endswith(".bias")]
    strength = (10 if earlier else 1) / cases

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


def fit_candidates(name: str, cases: list[Case], clues: list[Tensor], hidden: int, earlier: Weights | None) -> Weights:
    """What to add to the cases' log-odds: by a softmax over each one's candidates and "nothing is wrong".

    Right and wrong sentences weigh alike. The cases get their new log-odds.
    """
    so_far = torch.cat([case.sentence.log_odds for case in cases])
    sizes = torch.tensor([len(values) for values in clues])
    owner = torch.arange(len(cases)).repeat_interleave(sizes)  # the case of each word
    firsts = (sizes.cumsum(0) - sizes).tolist()
    answers = [
        (first + case.answer[0], case.answer[1]) for first, case in zip(firsts, cases, strict=True) if case.answer
    ]
    rows, columns = torch.tensor(answers).T
    is_wrong = torch.tensor([case.answer is not None for case in cases])

    def loss_of(added: Tensor) -> Tensor:
        log_odds = so_far + added  # (all words, K)
        odds = torch.zeros(len(cases)).index_add(0, owner, log_odds.clamp(max=50).exp().sum(1))
        normalisers = odds.log1p()
        return (normalisers[~is_wrong].mean() + (normalisers[is_wrong] - log_odds[rows, columns]).mean()) / 2

    weights = fit_scorer(name, torch.cat(clues), loss_of, len(cases), hidden, earlier)
    for case, values in zip(cases, clues, strict=True):
        case.sentence.log_odds = case.sentence.log_odds + score(weights, name, values)
    return weights


def fit_photos(cases: list[Case], reader: Reader, witness: Witness, earlier: Weights | None) -> Weights:
    """Each sentence beside its own photo, against the same sentence beside another."""
    own, other = [], []
    for i, case in enumerate(cases):
        sentence = case.sentence
        own.append(photo_clues(sentence.features, [sentence.x], sentence.clues.evidence, reader))
        elsewhere = cases[(i + len(cases) // 2) % len(cases)].sentence.features
        if not torch.equal(elsewhere, sentence.features):
            evidence = witness.by_region(elsewhere, [sentence.x[at - 1] for at in sentence.clues.places]).amax(0)
            other.append(photo_clues(elsewhere, [sentence.x], evidence, reader))

    def loss_of(log_odds: Tensor) -> Tensor:
        return F.softplus(log_odds[: len(own)]).mean() + F.softplus(-log_odds[len(own) :]).mean()

    weights = fit_scorer("photos", torch.stack(own + other), loss_of, len(cases), 0, earlier)
    slipped = torch.stack([clues for clues, case in zip(own, cases, strict=True) if case.answer])
    weights["photos.bias"] -= score(weights, "photos", slipped).quantile(1 - FALSE_MISMATCHES).clamp(min=0)
    return weights


def _boldness(right: list[Case]) -> Tensor:
    """What to add to an edit's log-odds for the default caution to spare nearly all right sentences."""
    best = torch.stack([chances_of(case.sentence.log_odds)[:, :-1].max() for case in right])
    borderline = best.quantile(1 - HARMED_SHARE).clamp(min=0.1)
    return torch.tensor(CAUTION).logit() - borderline.logit(1e-6) - MARGIN


def fitted(model: DECap, texts: corpus.Corpus, embed: Embed) -> Weights | None:
    """A judge for this model, which is on the CPU. Any judge that it has already is the starting point."""
    assert model.evidence is not None
    earlier = model.judge
    rng = random.Random(model.settings.seed)
    with torch.no_grad():
        weights = {"typical": typical_evidence(model, texts, earlier["typical"] if earlier else None)}
        witness = Witness(model.eval(), weights["typical"], embed)
        groups = cases_of(texts, witness, rng)
    if len(groups) < FEWEST_SENTENCES:
        warn(f"{len(groups)} validation sentences are too few to fit a judge on")
        return earlier | weights if earlier else None

    cases = [case for group in groups for case in group]
    weights |= fit_candidates("words", cases, [case.sentence.clues.values for case in cases], 6, earlier)
    doubt = torch.stack([right.sentence.log_odds.flatten().logsumexp(0) for right, *_ in groups])
    weights["worth_reading"] = doubt.quantile(1 - READ_SHARE)

    cases = [case for group in groups[: max(FEWEST_SENTENCES, model.settings.judged)] for case in group[:2]]
    reader = Reader(model.evidence, embed)
    for case in cases:
        choose_rewrites(model, weights, case.sentence)
    reader.read([x for case in cases for x in [case.sentence.x, *case.sentence.rewrites.values()]])
    weights |= fit_candidates("sentences", cases, [sentence_clues(case.sentence, reader) for case in cases], 0, earlier)
    weights["boldness"] = _boldness([case for case in cases if case.answer is None])
    return weights | fit_photos(cases, reader, witness, earlier)


def widened(weights: Weights, words: int) -> Weights:
    """The judge, for a vocabulary that has grown. A new word is taken to be like the average old one."""
    typical = weights["typical"]
    return weights | {"typical": torch.cat([typical, typical.mean(0).expand(words - len(typical), -1)])}


def add_judge(path: Path, texts: corpus.Corpus, embed: Embed) -> None:
    """Fit a judge for a checkpoint, and store it there."""
    model, training = load_checkpoint(path)
    model.judge = fitted(model, texts, embed)
    save_checkpoint(path, model, **training | dict(judge_fitted=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a checkpoint's judge again, and store it in that file.")
    parser.add_argument("checkpoint", type=Path)
    data.add_arguments(parser)
    corpus.add_arguments(parser)
    parser.add_argument("--device", help="of the backbone; default: the best one present")
    parser.add_argument("--backbone-weights", metavar="FILE", help="a local copy of the backbone's weights")
    args = parser.parse_args()
    if not args.dataset:
        parser.error("--dataset is required")
    model, _ = load_checkpoint(args.checkpoint)
    if model.evidence is None:
        raise InputError(f"{args.checkpoint}: a judge needs a model that was trained with --evidence 1")
    backbone = Backbone.of(model.backbone, args.backbone_weights, best_device(args.device))
    texts = corpus.Sources.read(args).corpus(backbone, args.cache_dir)
    add_judge(args.checkpoint, texts, partial(backbone.embed, cache_dir=args.cache_dir))


if __name__ == "__main__":
    cli.run(main)
