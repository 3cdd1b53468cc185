"""What the judge is fitted on (ours, not the paper's): right sentences, each with its twins that have one mistake.

A word slips into another, a colour or count is off, a phrase is added, or the whole sentence is of a similar photo.
"""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from data import UNKNOWN
from decap.checking.clues import Clues, Question, Witness, places_to_weigh
from decap.english.claims import marks
from decap.english.forms import COLOURS, COUNTS
from decap.english.phrases import LOOKS, MATERIALS, nouns, pauses_of
from decap.english.text import sentences, typed_words, words
from decap.recipe.corpus import Corpus
from decap.recipe.planting import SAME_MEANING, planter_for
from decap.recipe.plausible import sample_of
from model import DECap

MOST_SENTENCES = 3000  # for the scorer `words`, which needs no text tower
SLIPS = 2  # made of each
SAME_PHOTOS = 0.35  # a slip must be an error, so it is no word that is said of this share of the same photos
_LIFTED = 0.45  # of sentences, for which two more are lifted from other photos
_TRIES = 300
ANY = -1


@dataclass
class Case:
    question: Question
    clues: Clues
    answer: tuple[int, int] | None  # the candidate that puts it right, in column ANY if none is known; None if right
    weight: float = 1.0


class _Twin(NamedTuple):
    x: list[str]
    pauses: Mapping[int, str]
    at: int = 0  # the wrong word, if any
    right: str | None = None  # what belongs there, if anything
    weight: float = 1.0  # of its kind of mistake. These were chosen on the validation sets
    is_open: bool = False  # what belongs there isn't known


class Slipper:
    """Makes a word wrong, as a writer might: into one that the training captions use alike, but of other photos."""

    def __init__(self, witness: Witness, texts: Corpus) -> None:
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
        return said_of_one_photo.to(vectors.device) | (vectors @ vectors[word] > SAME_MEANING)

    def _logits(self, word: int) -> Tensor:
        """(W): of slipping from this word to each other. A slip is a common word, and is used as this one is."""
        if word not in self.logits:
            likeness = self.witness.embeddings @ self.witness.embeddings[word]
            logits = 15 * likeness + 0.25 * self.model.log_frequency  # chosen on the validation sets
            self.logits[word] = logits.masked_fill(self._same_thing(word) | ~self.model.content, -1e4)
        return self.logits[word]

    def slip(self, x: list[str], true: set[str], rng: random.Random) -> tuple[int, str] | None:
        """A position and its wrong word, which is none of the `true` ones."""
        ids = self.model.vocabulary.encode(x)
        places = [at for at in places_to_weigh(x) if ids[at - 1] != UNKNOWN and x[at - 1] not in COUNTS]
        if not places:
            return None
        [at] = rng.choices(places, _visibility(self.witness)[[ids[at - 1] for at in places]].tolist())
        logits = self._logits(ids[at - 1]).clone()
        logits[self.model.vocabulary.encode(true | COUNTS)] = -1e4  # or any high number would look wrong
        logits, options = logits.topk(min(40, len(logits)))
        if logits[0] == -1e4:
            return None
        [word] = rng.choices(options.tolist(), logits.softmax(0).tolist())
        return at, self.model.vocabulary.words[word]


class _Inventor:
    """Names a thing that isn't there, as a vision-language model does: one that goes with the things that are."""

    def __init__(self, witness: Witness, texts: Corpus) -> None:
        self.vocabulary = witness.model.vocabulary
        self.vectors = witness.evidence.vectors
        self.weights = _visibility(witness).tolist()
        self.planter = planter_for(witness.model, texts)
        self.naming: dict[str, list[tuple[list[str], set[int]]]] = defaultdict(list)  # a noun: sentences, with theirs
        for caption in sample_of(texts.captions):
            x = list(caption)
            named = set(nouns(x, {}).values()).intersection(places_to_weigh(x))
            if (COLOURS | COUNTS | {"no", "not"}).isdisjoint(x):  # whether these are true can't be told
                for at in named:
                    self.naming[x[at - 1]].append((x, named))

    def _likeliest(self, twins: list[_Twin], rng: random.Random) -> list[_Twin]:
        """One of them, if there are any: mostly one whose invented thing can be seen."""
        weights = [self.weights[i] ** 2 for i in self.vocabulary.encode(twin.x[twin.at - 1] for twin in twins)]
        return rng.choices(twins, weights) if twins else []

    def added(self, right: _Twin, true: set[str], rng: random.Random) -> list[_Twin]:
        twins = []
        for at, phrase in filter(None, (self.planter.addition(right.x, true, rng) for _ in range(4))):
            pauses = {place + len(phrase) * (place > at): mark for place, mark in right.pauses.items()}
            twins.append(_Twin([*right.x[:at], *phrase, *right.x[at:]], pauses, at + len(phrase), weight=0.8))
        return self._likeliest(twins, rng)

    def lifted(self, right: _Twin, true: set[str], rng: random.Random) -> list[_Twin]:
        """Two sentences of other photos, or none: one names only things that are here, and one a thing that isn't."""
        shared = [word for word in right.x if word in self.naming]
        said = self.vectors[self.vocabulary.encode(sorted(true))]
        is_absent = ((self.vectors @ said.T).amax(1) < SAME_MEANING).tolist()
        fitting, wrong = [], []
        for word in rng.choices(shared, k=_TRIES) if shared else ():
            x, named = rng.choice(self.naming[word])
            ids = self.vocabulary.encode(x)
            absent = [at for at in named if is_absent[ids[at - 1]]]
            if not absent:
                fitting.append(_Twin(x, {}))
            elif len(absent) == 1 and UNKNOWN not in ids:
                wrong.append(_Twin(x, {}, absent[0], weight=1.5, is_open=True))
        return [rng.choice(fitting), *self._likeliest(wrong, rng)] if fitting and wrong else []


def _visibility(witness: Witness) -> Tensor:
    """(W): how much a word's evidence tells. Words that can be seen go wrong most."""
    if_there, usually = witness.typical.cpu().T
    return (if_there - usually).clamp(min=0) + 0.15


def _replaced(right: _Twin, at: int, word: str) -> _Twin:
    return _Twin([*right.x[: at - 1], word, *right.x[at:]], right.pauses, at, right.x[at - 1])


def _misdescribed(model: DECap, right: _Twin, true: set[str], rng: random.Random) -> list[_Twin]:
    """With another colour, material or count, if it gives any. Common ones are drawn most."""
    counts = model.vocabulary.counts
    twins = []
    for at, word in enumerate(right.x, 1):
        for kind in COLOURS, MATERIALS, COUNTS:
            others = sorted(kind.intersection(counts) - true) if word in kind and word in counts else []
            if others:
                twins.append(_replaced(right, at, *rng.choices(others, [counts[other] for other in others])))
    return [rng.choice(twins)] if twins else []


def _right_sentences(caption: str) -> Iterator[_Twin]:
    x = words(caption)
    _, gaps = typed_words(caption)
    aside = marks(caption).aside
    for span in sentences(caption):
        if not any(index + 1 in aside for index in span):
            yield _Twin(x[span.start : span.stop], pauses_of(gaps[span.start + 1 : span.stop]))


def cases_of(texts: Corpus, witness: Witness, rng: random.Random) -> list[list[Case]]:
    """For each validation sentence: itself, then its twins in any order."""
    model = witness.model
    true: dict[int | str, set[str]] = defaultdict(set)
    rights = []
    for caption, image_id in dict.fromkeys((record.caption, record.image_id) for record in texts.val):
        true[image_id].update(words(caption))
        rights += [(right, image_id) for right in _right_sentences(caption)]
    rng.shuffle(rights)

    slipper, inventor = Slipper(witness, texts), _Inventor(witness, texts)
    groups = []
    for right, image_id in tqdm(rights[:MOST_SENTENCES], "judge", mininterval=2):
        said = true[image_id]
        slips = filter(None, (slipper.slip(right.x, said, rng) for _ in range(SLIPS)))
        twins = [_replaced(right, at, word) for at, word in slips]
        twins += _misdescribed(model, right, said, rng) + inventor.added(right, said, rng)
        rng.shuffle(twins)
        lifted = inventor.lifted(right, said, rng) if rng.random() < _LIFTED else []

        features = torch.from_numpy(np.array(texts.tokens[image_id])).to(witness.device)
        for group in [right, *twins], lifted:
            if len(group) > 1 and places_to_weigh(group[0].x):
                questions = [_question(model, features, twin, rng) for twin in group]
                answered = zip(questions, witness.clues(questions), group, strict=True)
                groups.append([case for found in answered if (case := _case(witness, *found))])
    return groups


def _question(model: DECap, features: Tensor, twin: _Twin, rng: random.Random) -> Question:
    # Rare words are at times treated as unknown, so that the judge learns to weigh words outside the vocabulary.
    hidden = {word for word in twin.x if rng.random() < 20 / (20 + model.vocabulary.counts.get(word, 0))}
    return Question(features, twin.x, sorted({*places_to_weigh(twin.x), twin.at} - {0}), hidden, twin.pauses)


def _case(witness: Witness, question: Question, clues: Clues, twin: _Twin) -> Case | None:
    """None if the right word is no candidate. The last candidate is for a word in whose place nothing belongs."""
    if not twin.at:
        return Case(question, clues, None)
    vocabulary = witness.model.vocabulary
    i = clues.places.index(twin.at)
    offered = [*(vocabulary.words[word] for word in clues.alternatives[i].tolist()), None]
    if twin.right not in offered:
        return None
    column = ANY if twin.is_open else offered.index(twin.right)
    return Case(question, clues, (i, column), twin.weight * _importance(witness, twin.x[twin.at - 1]))


def _importance(witness: Witness, wrong: str) -> float:
    """A mistake counts for more where it can be seen. A colour's evidence understates that, so it counts double."""
    [visibility] = _visibility(witness)[witness.model.vocabulary.encode([wrong])].tolist()
    return (1 + 0.3 * visibility) * (2 if wrong in LOOKS else 1)
