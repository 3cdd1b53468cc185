"""Training examples: right captions are noised, given their targets, and put into batches of similar length."""

import math
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from decap.ours.standin import StandIns
from decap.settings import Settings
from decap.tensors import padded
from decap.text import PAD, RANDOM, START, UNKNOWN, Vocabulary
from noise import KEEP, OPS, REPLACE, Lender, noise, random_words, targets

IGNORE = -100  # no target here, to cross_entropy
POOL = 16  # batches that are sorted by length together, which leaves little padding
WORKERS = 3  # that prepare batches while a GPU is busy


class Example(NamedTuple):
    photo: np.ndarray
    ids: list[int]  # [START], then x_t
    t: int
    ops: list[int]  # the targets, at each position
    words: list[int]


@dataclass(eq=False)
class Batches(torch.utils.data.IterableDataset):
    """An example depends only on the seed, the step and its place in the batch.

    So a resumed run sees what an unbroken one would, and each process and worker noises just its own share.
    """

    captions: list[list[str]]
    photos: list[np.ndarray]  # each caption's visual tokens
    vocabulary: Vocabulary
    s: Settings
    first_step: int = 0
    rank: int = 0  # which share of each batch this process takes
    world: int = 1
    accumulate: int = 1
    stand_ins: StandIns | None = None  # for the captions past the end of `photos`, which have none

    def __post_init__(self) -> None:
        self.per_epoch = math.ceil(len(self.captions) / self.s.batch_size)
        self.draw = random_words(self.captions, bool(self.s.plausible))
        self.lender = Lender(self.captions) if self.s.borrowed else None
        self.blank = np.zeros_like(self.photos[0])

    def photo(self, i: int, rng: random.Random) -> np.ndarray:
        if rng.random() < self.s.blind:
            return self.blank
        if self.stand_ins and i >= len(self.photos):
            return self.stand_ins.draw(i - len(self.photos), rng)
        return self.photos[i]

    def example(self, i: int, rng: random.Random) -> Example:
        s = self.s
        x0 = self.captions[i]
        t = rng.randint(1, s.T)
        told = rng.random() < s.told
        x = None
        if self.lender and not told and rng.random() < s.borrowed:
            x = self.lender.borrow(x0, rng)
        if x is None:
            x = noise(x0, t, s, self.draw, rng)

        clean = self.vocabulary.encode(x0)
        ids = [START]
        for w in x:
            if isinstance(w, int):
                ids.append(clean[w])
            else:
                ids.append(RANDOM if told else self.vocabulary.ids.get(w, UNKNOWN))

        ops = [OPS.index(KEEP)] * len(ids)
        words = [IGNORE] * len(ids)
        for op, at, index, _ in targets(x, len(x0)):
            if op == REPLACE and ids[at] == clean[index]:
                continue  # a random word may be the right one by chance
            ops[at] = OPS.index(op)
            if index is not None:
                words[at] = clean[index]
        return Example(self.photo(i, rng), ids, t, ops, words)

    def plan(self, epoch: int) -> np.ndarray:
        """Which captions each step of an epoch takes: (steps, batch size)."""
        size = self.s.batch_size
        rng = np.random.default_rng([self.s.seed, epoch])
        order = np.resize(rng.permutation(len(self.captions)), self.per_epoch * size)  # the last batch wraps around
        lengths = np.array([len(caption) for caption in self.captions])
        for start in range(0, len(order), POOL * size):
            pool = order[start : start + POOL * size]
            pool[:] = pool[lengths[pool].argsort(kind="stable")]
        return rng.permutation(order.reshape(-1, size))

    def shares(self, first_step: int, stride: int, places: range) -> Iterator[list[Example]]:
        """The examples at `places` of every `stride`-th batch."""
        planned = -1
        for step in count(first_step, stride):
            epoch, row = divmod(step, self.per_epoch)
            if epoch != planned:
                plan, planned = self.plan(epoch), epoch
            chosen = plan[row].tolist()
            yield [self.example(chosen[place], random.Random(f"{self.s.seed} {step} {place}")) for place in places]

    def whole_batches(self) -> Iterator[list[Example]]:
        return self.shares(self.first_step, 1, range(self.s.batch_size))

    def parts(self, examples: list[Example]) -> list[tuple[Tensor, ...]]:
        """The short examples go together, so that they need less padding."""
        examples = sorted(examples, key=lambda example: len(example.ids))
        edges = [len(examples) * part // self.accumulate for part in range(self.accumulate + 1)]
        return [collate(examples[start:end]) for start, end in zip(edges, edges[1:], strict=False)]

    def __iter__(self) -> Iterator[list[tuple[Tensor, ...]]]:
        worker = torch.utils.data.get_worker_info()  # a DataLoader's workers take the steps in turn
        turn, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        mine = range(self.rank, self.s.batch_size, self.world)
        return map(self.parts, self.shares(self.first_step + turn, workers, mine))

    def loader(self, cuda: bool, workers: int | None = None) -> Iterator[list[tuple[Tensor, ...]]]:
        """Workers put the next batches into pinned memory. They are forked, so that they share the mapped cache."""
        if workers is None:
            workers = WORKERS if cuda and hasattr(os, "fork") else 0
        context = "fork" if workers else None
        loader = torch.utils.data.DataLoader(
            self, batch_size=None, num_workers=workers, pin_memory=cuda, multiprocessing_context=context
        )
        return iter(loader)


def collate(examples: list[Example]) -> tuple[Tensor, ...]:
    """The model's four inputs, then the edit targets and the word targets."""
    photos = torch.from_numpy(np.stack([example.photo for example in examples]))  # (B, V, C)
    ids = padded([example.ids for example in examples], PAD)  # (B, L)
    t = torch.tensor([example.t for example in examples])  # (B)
    ops = padded([example.ops for example in examples], IGNORE).flatten()  # (B·L)
    words = padded([example.words for example in examples], IGNORE).flatten()
    asked = (words != IGNORE).nonzero()[:, 0]  # found here, as on a GPU it would make the host wait
    return photos, ids, t, asked, ops, words[asked]
