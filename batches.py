"""Training examples: right captions are noised, given their targets, and put into batches of similar length."""

import math
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cli import chunks
from noise import KEEP, OPS, REPLACE, noise, random_words, targets
from settings import Settings
from text import PAD, RANDOM, START, UNKNOWN, Vocabulary

IGNORE = -100  # no target here, to cross_entropy
POOL = 16  # batches that are noised together and sorted by length, which leaves little padding


class Example(NamedTuple):
    photo: np.ndarray
    ids: list[int]
    t: int
    ops: list[int]  # the targets, at each position
    words: list[int]


@dataclass(eq=False)
class Batches(torch.utils.data.IterableDataset):
    """Each step's batch depends only on the seed and the step, so a resumed run sees what an unbroken one would."""

    captions: list[list[str]]
    photos: list[np.ndarray]  # each caption's visual tokens
    vocabulary: Vocabulary
    s: Settings
    first_step: int = 0
    rank: int = 0  # which share of each batch this process takes
    world: int = 1
    accumulate: int = 1

    def __post_init__(self) -> None:
        self.per_epoch = math.ceil(len(self.captions) / self.s.batch_size)
        self.draw = random_words(self.captions, bool(self.s.plausible))

    def example(self, i: int, rng: random.Random) -> Example:
        s, x0 = self.s, self.captions[i]
        t, told = rng.randint(1, s.T), rng.random() < s.told
        x = noise(x0, t, s, self.draw, rng)
        clean, known = self.vocabulary.encode(x0), self.vocabulary.ids
        ids = [START, *(clean[w] if isinstance(w, int) else RANDOM if told else known.get(w, UNKNOWN) for w in x)]
        ops, words = [OPS.index(KEEP)] * len(ids), [IGNORE] * len(ids)
        for op, at, index, _ in targets(x, len(x0)):
            if op != REPLACE or ids[at] != clean[index]:  # a random word may be the right one by chance
                ops[at], words[at] = OPS.index(op), IGNORE if index is None else clean[index]
        photo = self.photos[i] * 0 if rng.random() < s.blind else self.photos[i]
        return Example(photo, ids, t, ops, words)

    def whole_batches(self) -> Iterator[list[Example]]:
        size, (first_epoch, done) = self.s.batch_size, divmod(self.first_step, self.per_epoch)
        for epoch in count(first_epoch):
            order = np.random.default_rng([self.s.seed, epoch]).permutation(len(self.captions))
            order = np.resize(order, self.per_epoch * size)  # the last batch is filled up from the first
            for start in range(done - done % POOL, self.per_epoch, POOL):
                rng = random.Random(f"{self.s.seed} {epoch} {start}")
                examples = [self.example(i, rng) for i in order[start * size : (start + POOL) * size].tolist()]
                examples.sort(key=lambda example: len(example.ids))
                pool = chunks(examples, size)
                rng.shuffle(pool)
                yield from pool[max(0, done - start) :]
            done = 0

    def __iter__(self) -> Iterator[list[tuple[Tensor, ...]]]:
        worker = torch.utils.data.get_worker_info()  # a DataLoader's workers take the steps in turn
        for batch in islice(self.whole_batches(), *((worker.id, None, worker.num_workers) if worker else (None,))):
            mine = batch[self.rank :: self.world]
            yield [collate(mine[part :: self.accumulate]) for part in range(self.accumulate)]

    def loader(self, cuda: bool) -> Iterator[list[tuple[Tensor, ...]]]:
        """While a GPU is busy, workers put the next batches into pinned memory. Forked, they share the mapped cache."""
        ahead: dict = dict(num_workers=3, multiprocessing_context="fork") if cuda and hasattr(os, "fork") else {}
        return iter(torch.utils.data.DataLoader(self, None, pin_memory=cuda, **ahead))


def padded(rows: list[list[int]], filler: int) -> Tensor:
    longest = max(map(len, rows))
    return torch.from_numpy(np.array([row + [filler] * (longest - len(row)) for row in rows], np.int64))


def collate(examples: list[Example]) -> tuple[Tensor, ...]:
    """The model's four inputs, then the edit targets and the word targets."""
    photos, ids, t, ops, words = map(list, zip(*examples, strict=True))
    wanted = padded(words, IGNORE).flatten()
    asked = (wanted != IGNORE).nonzero()[:, 0]  # found here, as on a GPU it would make the host wait
    inputs = torch.from_numpy(np.stack(photos)), padded(ids, PAD), torch.tensor(t), asked
    return *inputs, padded(ops, IGNORE).flatten(), wanted[asked]
