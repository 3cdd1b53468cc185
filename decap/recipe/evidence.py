"""Filling the tables of model.Evidence (ours, not the paper's), with the backbone's text tower.

It embeds each word of the vocabulary once, before training. The model keeps those vectors, so writing a caption needs
no text tower. Shapes: C channels, W words in the vocabulary, D the width.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from data import SPECIALS
from model import DECap, Evidence

Embed = Callable[[Sequence[str]], Tensor]  # texts -> their unit vectors (texts, C)


def prompt(word: str) -> str:
    return f"a photo of {word}"


def centred_texts(evidence: Evidence, texts: Tensor) -> Tensor:
    """Texts lie in a narrow cone of their own, as photos do."""
    return F.normalize(texts.to(evidence.text_centre.device) - evidence.text_centre, dim=-1)


def fit(
    evidence: Evidence, words: list[str], photos: list[np.ndarray], embed: Embed, earlier: Evidence | None = None
) -> None:
    """Embed the vocabulary, and find the centres. An earlier model's centres and words are kept as they are."""
    some = torch.from_numpy(np.stack(photos[:: len(photos) // 2000 + 1]))  # plenty to find their centre
    evidence.photo_centre.copy_(F.normalize(some.float(), dim=-1).mean(0))
    first = len(earlier.codes) if earlier else len(SPECIALS)
    if earlier:
        has_new_grid = earlier.photo_centre.shape != evidence.photo_centre.shape
        kept = 1 if has_new_grid else len(earlier.photo_centre)
        evidence.photo_centre[:kept] = earlier.photo_centre[:kept]
        evidence.text_centre.copy_(earlier.text_centre)
        evidence.codes[:first] = earlier.codes
    if words[first:]:
        texts = embed([prompt(word) for word in words[first:]])
        if not earlier:
            evidence.text_centre.copy_(texts.mean(0))
        largest_is_one = F.normalize(centred_texts(evidence, texts), p=float("inf"), dim=-1)
        evidence.codes[first:] = (127 * largest_is_one).round()
    evidence.decode()


@torch.no_grad()
def read_vocabulary(model: DECap, photos: list[np.ndarray], embed: Embed, init: DECap | None) -> None:
    """Give a new model its evidence, and start its word embeddings (W, D) so that like words start alike."""
    assert model.evidence is not None
    earlier = init.evidence if init else None
    fit(model.evidence, model.vocabulary.words, photos, embed, earlier)
    vectors, table = model.evidence.vectors, model.language_fc.weight
    if not earlier:
        model.evidence_out.weight.zero_()
        model.evidence_out.bias.fill_(1)
    if init:  # each new word starts as the mean of the old ones nearest in meaning
        old = len(init.vocabulary.words)
        nearest = (vectors[old:] @ vectors[:old].T).topk(4).indices
        table[old:] = table[nearest].mean(1)
    else:  # from the vectors' main axes
        _, axes = torch.linalg.eigh(vectors.T @ vectors)
        main = vectors @ axes.flip(1)[:, : table.shape[1]]
        main = main * table.std() / main.std()
        table[len(SPECIALS) :, : main.shape[1]] = main[len(SPECIALS) :]
