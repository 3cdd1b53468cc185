"""train.py's batches with our additions: other ways to corrupt a caption, and other photos for it."""

import random
from dataclasses import dataclass

import numpy as np

from data import RANDOM, SPECIALS
from decap.recipe.borrowing import Lender
from decap.recipe.planting import Planter
from decap.recipe.plausible import plausible_words
from decap.recipe.standin import StandIns
from decap.settings import Settings
from noise import Noised
from train import Batches


@dataclass(eq=False)
class OurBatches(Batches):
    s: Settings
    stand_ins: StandIns | None = None  # for the captions past the end of `photos`, which have none
    planter: Planter | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.s.plausible:
            self.draw = plausible_words(self.captions)
        self.lender = Lender(self.captions) if self.s.borrowed else None
        self.blank = np.zeros_like(self.photos[0])

    def corrupt(self, i: int, t: int, rng: random.Random) -> Noised:
        if _happens(self.s.told, rng):  # the random words are flagged
            return [w if isinstance(w, int) else SPECIALS[RANDOM] for w in super().corrupt(i, t, rng)]
        x = None
        if self.planter and _happens(self.s.planted, rng):
            x = self.planter.plant(i, rng)  # the caption is right, or has one mistake that reads well
        elif self.lender and _happens(self.s.borrowed, rng):
            x = self.lender.borrow(self.captions[i], rng)  # a similar caption takes the place of the noise
        return super().corrupt(i, t, rng) if x is None else x

    def photo(self, i: int, rng: random.Random) -> np.ndarray:
        if _happens(self.s.blind, rng):
            return self.blank
        if self.stand_ins and i >= len(self.photos):
            return self.stand_ins.draw(i - len(self.photos), rng)
        return super().photo(i, rng)


def _happens(chance: float, rng: random.Random) -> bool:
    """At 0 it draws no number, so the paper's recipe gets the very batches that train.py alone makes."""
    return chance > 0 and rng.random() < chance
