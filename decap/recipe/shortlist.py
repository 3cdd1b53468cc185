"""The words that the sampler chooses among (ours, not the paper's).

Language-FC costs as much as the encoder, yet few of its words have any chance beside a given photo. So each photo may
get a shortlist: the words that the model most expects of it before any is written.
Shapes: P photos, B captions, N positions, W words in the vocabulary, U of them on any photo's list,
D the width.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from decap.english.text import PAD, RANDOM, SPECIALS, START
from model import DECap


def _expected(model: DECap, photos: Tensor, evidence: Tensor) -> Tensor:
    """(P, W): each word's best chance at any place of a caption whose words are all flagged.

    Word counts would be cheaper, but they don't show what a fine-tuned model has come to prefer.
    """
    ids = torch.full((len(photos), 1 + model.settings.length), RANDOM, device=photos.device)
    ids[:, 0] = START
    h = model.encode(photos, ids, torch.full_like(ids[:, 0], model.settings.T))[:, 1:]
    return model.word_logits(h, evidence[:, None]).float().softmax(-1).amax(1)


class Shortlist(NamedTuple):
    """A smaller vocabulary, with Language-FC's rows for it. <pad> and its like keep their ids."""

    words: Tensor  # (U): each one's id in the whole vocabulary
    ids: Tensor  # (W): each word's id in this one, or <pad>'s
    weight: Tensor  # (U, D)
    bias: Tensor  # (B, U): -inf for a word that only other photos have, so that no caption depends on them
    evidence: Tensor  # (B, U)

    @classmethod
    def of(cls, model: DECap, photos: Tensor, drafts: int = 1, size: int = 0, fixed: bool = False) -> "Shortlist":
        """With `size` words for each photo, or all of them if that is 0. With `fixed`, U is W."""
        weight: Tensor = model.language_fc.weight
        bias: Tensor = model.language_fc.bias
        words = ids = torch.arange(len(bias), device=bias.device)
        of_photos = model.word_evidence(photos)
        evidence = of_photos.repeat_interleave(drafts, 0).expand(-1, len(words))  # (B, W)
        bias = bias.expand_as(evidence)
        if 0 < size < len(words):
            promise = _expected(model, photos, of_photos)
            promise[:, : len(SPECIALS)] = math.inf
            listed = (promise >= promise.topk(size).values[:, -1:]).repeat_interleave(drafts, 0)
            bias = bias.masked_fill(~listed, -math.inf)
            if not fixed:
                wanted = listed.any(0)
                words = words[wanted]
                ids = (wanted.cumsum(0) - 1).masked_fill(~wanted, PAD)
                weight, bias, evidence = weight[words], bias[:, words], evidence[:, words]
        return cls(words, ids, weight, bias, evidence)

    def logits(self, model: DECap, h: Tensor, rows: Tensor) -> Tensor:
        """`model.word_logits` (N, U), for hidden states (N, D) from the captions `rows` (N)."""
        return model.with_evidence(F.linear(h, self.weight) + self.bias[rows], h, self.evidence[rows]).float()
