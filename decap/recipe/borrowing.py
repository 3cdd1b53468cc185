"""Borrowed captions as noise (ours, not the paper's): a captioner's mistakes come as whole phrases that read well."""

import random
from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher

from decap.recipe.plausible import sample_of
from noise import Noised, ratio


class Lender:
    """Noise that is a whole sentence: a similar caption, in which the words that x_0 lacks count as random."""

    TRIES = 24  # the nearest of so many shares about half its words with x_0

    def __init__(self, captions: Sequence[Sequence[str]]) -> None:
        self.holding: dict[tuple, list[Sequence[str]]] = defaultdict(list)  # three words in a row: their captions
        for caption in sample_of(captions):
            for phrase in self._phrases(caption):
                self.holding[phrase].append(caption)

    @staticmethod
    def _phrases(caption: Sequence[str]) -> list[tuple]:
        return list(zip(caption, caption[1:], caption[2:], strict=False))

    def borrow(self, x0: Sequence[str], rng: random.Random) -> Noised | None:
        """x_t, or None if no other caption shares three words in a row with x_0."""
        groups = [self.holding.get(phrase, ()) for phrase in self._phrases(x0)]
        groups = [group for group in groups if len(group) > 1]
        if not groups:
            return None
        tried = [rng.choice(group) for group in rng.choices(groups, k=self.TRIES)]
        others = [caption for caption in tried if caption != x0]
        if not others:
            return None
        nearest = max(others, key=lambda caption: ratio(x0, caption))
        x: Noised = list(nearest)
        for here, there, size in SequenceMatcher(None, nearest, x0).get_matching_blocks():
            x[here : here + size] = range(there, there + size)
        return x
