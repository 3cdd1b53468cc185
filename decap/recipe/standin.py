"""Training on captions that have no photo (ours, not the paper's): a stand-in takes the place of its embedding.

Sum the vectors of the words that describe a photo, and map the sum to the photos' side with a matrix fitted on the
real pairs. A real photo holds more than its words, so each draw adds noise like that fit's errors on the real pairs.
Shapes: N real photos, C channels.
"""

import random
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model import Evidence

MOST_PAIRS = 20_000  # more would change the fit little
RIDGES = [0.1, 0.3, 1, 3, 10, 30, 100]  # the strengths to choose from


def word_sums(bags: list[list[int]], vectors: Tensor) -> Tensor:
    """A unit vector for each bag of word ids. Rare words count for more, by their inverse document frequency."""
    in_bags = np.bincount([i for bag in bags for i in set(bag)], minlength=len(vectors))
    idf = torch.from_numpy(np.log((1 + len(bags)) / (1 + in_bags))).float()
    ids = torch.tensor([i for bag in bags for i in bag])
    offsets = torch.tensor([0] + [len(bag) for bag in bags[:-1]]).cumsum(0)
    sums = F.embedding_bag(ids, vectors * idf[:, None], offsets, mode="sum")
    return F.normalize(sums, dim=-1)


def ridge_regression(sums: Tensor, photos: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix (C, C) from word sums to photos, and its error (N, C) on each pair, were that pair left out.

    It is pulled towards a multiple of the identity, which is about right even for words that no real photo has.
    """
    sums, photos = sums.double(), photos.double()
    likeness = (sums * photos).sum(1).mean()
    rest = photos - likeness * sums
    variances, axes = torch.linalg.eigh(sums.T @ sums)
    turned = sums @ axes  # in these axes, the regression is a division
    moments = turned.T @ rest

    def fit(ridge: float) -> tuple[Tensor, Tensor]:
        weights = moments / (variances + ridge)[:, None]
        leverage = (turned**2 / (variances + ridge)).sum(1, keepdim=True)
        errors = (rest - turned @ weights) / (1 - leverage)
        return likeness * torch.eye(len(axes)) + axes @ weights, errors

    matrix, errors = min(map(fit, RIDGES), key=lambda fitted: float(fitted[1].norm()))
    return matrix.float(), errors.float()


class StandIns:
    def __init__(
        self, captions: list[list[int]], owners: Sequence[Hashable], photos: list[np.ndarray], evidence: Evidence
    ) -> None:
        """Captions are word ids, and those with one owner describe one photo. Only the first have `photos`."""
        bags: dict[Hashable, list[int]] = defaultdict(list)
        for caption, owner in zip(captions, owners, strict=True):
            bags[owner] += caption
        row_of = {owner: row for row, owner in enumerate(bags)}
        sums = word_sums(list(bags.values()), evidence.vectors)

        real = {row_of[owner]: photo for owner, photo in zip(owners, photos, strict=False)}
        rows = list(real)[:: len(real) // MOST_PAIRS + 1]
        embeddings = torch.from_numpy(np.stack([real[row][0] for row in rows])).float()
        centred = F.normalize(embeddings, dim=-1) - evidence.photo_centre[0]
        matrix, errors = ridge_regression(sums[rows], centred)

        self.means = (sums @ matrix).half().numpy()
        self.errors = errors.half().numpy()  # rounded, so that another number of threads gives the same run
        self.centre = evidence.photo_centre[0].numpy().copy()
        self.rows = [row_of[owner] for owner in owners[len(photos) :]]
        self.shape = photos[0].shape

    def draw(self, i: int, rng: random.Random) -> np.ndarray:
        """Visual tokens (V, C) for the i-th caption without a photo. Every token is the same."""
        first, second = rng.choice(self.errors), rng.choice(self.errors)
        noise = (first.astype(np.float32) - second) / 2**0.5  # as varied as the errors, but N² kinds of it
        embedding = self.centre + self.means[self.rows[i]] + noise
        return np.broadcast_to(embedding.astype(np.float16), self.shape)
