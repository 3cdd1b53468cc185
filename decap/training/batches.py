"""train.py's batches with our additions: other ways to corrupt a caption, and photos for captions that have none."""

import random
from dataclasses import dataclass

import numpy as np

from decap.recipe.borrowing import Lender
from decap.recipe.masks import with_slips, with_spare_masks
from decap.recipe.planting import Planter
from decap.recipe.plausible import plausible_words
from decap.recipe.standin import StandIns
from noise import Noised
from train import Batches, happens


@dataclass(eq=False)
class OurBatches(Batches):
    stand_ins: StandIns | None = None  # for the captions past the end of `photos`, which have none
    planter: Planter | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.s.plausible or self.s.slips:
            self.suiting = self.planter.draw if self.planter else plausible_words(self.captions)
        if self.s.plausible:
            self.draw = self.suiting
        self.lender = Lender(self.captions) if self.s.borrowed else None

    def masked(self, i: int, t: int, rng: random.Random) -> Noised:
        x = super().masked(i, t, rng)
        if happens(self.s.slips, rng):
            x = with_slips(x, self.captions[i], self.suiting, rng)
        return with_spare_masks(x, rng) if happens(self.s.spare, rng) else x

    def corrupt(self, i: int, t: int, rng: random.Random) -> Noised:
        x = None
        if self.planter and happens(self.s.planted, rng):
            x = self.planter.plant(i, rng)  # the caption is right, or has one mistake that reads well
        elif self.lender and happens(self.s.borrowed, rng):
            x = self.lender.borrow(self.captions[i], rng)  # a similar caption takes the place of the noise
        return super().corrupt(i, t, rng) if x is None else x

    def photo(self, i: int, rng: random.Random) -> np.ndarray:
        if self.stand_ins and i >= len(self.photos):
            return self.stand_ins.draw(i - len(self.photos), rng)
        return super().photo(i, rng)
