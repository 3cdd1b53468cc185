"""Mistakes as a captioner makes them (ours, not the paper's): one thing that is likely, reads well, and isn't there.

They are lifted from other captions. Edit-FC learns KEEP and DELETE from them, and the judge is fitted on them.
"""

import random
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from data import MAX_WORDS, UNKNOWN, Vocabulary
from decap.english.claims import unseen
from decap.english.phrases import phrases
from decap.english.text import FUNCTION_WORDS
from decap.recipe.corpus import Corpus
from decap.recipe.plausible import plausible_words, sample_of
from model import DECap
from noise import Noised

# Words whose vectors are this near name one thing: "motorcycle" and "bike" are at 0.84, "fork" and "spoon" at 0.63.
SAME_MEANING = 0.66
TRIES = 8

_ADDITION = re.compile(r"(?<=n)(?=(pn|gp?n|cn(?![vge])))")  # in the letters of phrases.py


class Planter:
    """Captions with one owner describe one photo. `vectors` (W, C) are the words', from evidence.py."""

    def __init__(
        self, captions: list[list[str]], owners: Sequence[Hashable], vocabulary: Vocabulary, vectors: np.ndarray
    ) -> None:
        self.captions = captions
        self.vocabulary = vocabulary
        self.vectors = vectors
        self.draw = plausible_words(captions)
        bags: dict[Hashable, set[str]] = defaultdict(set)
        for caption, owner in zip(captions, owners, strict=True):
            bags[owner].update(caption)
        self.said = [bags[owner] for owner in owners]  # of each caption's photo

        self.additions: dict[str, list[Sequence[str]]] = defaultdict(list)  # table: "with a vase", "and chairs"
        for x in sample_of(captions):
            found = phrases(x, {})
            for addition in _ADDITION.finditer("".join(phrase.kind for phrase in found)):
                host = found[addition.start(1) - 1].places[-1]
                last = found[addition.end(1) - 1].places[-1]
                if last not in unseen(x):
                    self.additions[x[host - 1]].append(x[host:last])

    def plant(self, i: int, rng: random.Random) -> Noised:
        """The i-th caption as x_t. A third each are left right, have a phrase added, and have a word replaced."""
        x0 = self.captions[i]
        x: Noised = list(range(len(x0)))
        kind = rng.choice(["right", "added", "replaced"])
        if kind == "added" and (addition := self.addition(x0, self.said[i], rng)):
            at, phrase = addition
            x[at:at] = phrase
        elif kind == "replaced" and (replacement := self.replacement(x0, self.said[i], rng)):
            at, word = replacement
            x[at - 1] = word
        return x

    def is_absent(self, word: str, said: set[str]) -> bool:
        """Whether the word names something, and nothing that the photo's captions name."""
        [new, *there] = self.vocabulary.encode([word, *said])
        if new == UNKNOWN or word in FUNCTION_WORDS:
            return False
        return bool((self.vectors[there] @ self.vectors[new] < SAME_MEANING).all())

    def addition(self, x: Sequence[str], said: set[str], rng: random.Random) -> tuple[int, Sequence[str]] | None:
        """The position of a noun, and a phrase that follows that noun elsewhere. It ends in an absent thing."""
        found = phrases(x, {})
        following = [phrase.kind for phrase in found[1:]] + [""]
        hosts = [(places[-1], after) for (kind, places), after in zip(found, following, strict=False) if kind == "n"]
        for at, after in rng.choices(hosts, k=TRIES) if hosts else ():
            phrase = rng.choice(self.additions.get(x[at - 1]) or [x])
            reads = after != "c" and not (phrase[0] == "and" and after == "v")
            if reads and len(x) + len(phrase) <= MAX_WORDS and self.is_absent(phrase[-1], said):
                return at, phrase
        return None

    def replacement(self, x: Sequence[str], said: set[str], rng: random.Random) -> tuple[int, str] | None:
        """A position, and an absent word that suits its neighbours."""
        edged = ["", *x, ""]
        skipped = unseen(x)
        places = [at for at, word in enumerate(x, 1) if word not in FUNCTION_WORDS and at not in skipped]
        for at in rng.choices(places, k=TRIES) if places else ():
            word = self.draw(edged[at - 1], edged[at + 1], rng)
            if not unseen([word]) and self.is_absent(word, said):
                return at, word
        return None


def planter_for(model: DECap, texts: Corpus) -> Planter:
    assert model.evidence is not None
    return Planter(texts.captions, texts.owners, model.vocabulary, model.evidence.vectors.cpu().numpy())
