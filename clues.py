"""What the judge weighs (ours, not the paper's): for each word of a sentence, clues that another belongs there.

Each word is flagged in turn, and the edit model says what it expects there, with the photo and without it. The backbone
says how well each word suits the photo, or one of its regions.
Shapes: N words to weigh, K candidates for each, W words in the vocabulary, V visual tokens of C channels.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from evidence import SCALE, Embed, Evidence, prompt
from model import DECap
from noise import KEEP, OPS, REPLACE
from text import GLUE, RANDOM, START, UNKNOWN

CANDIDATES = 12  # for each word. The last of them stands for "wrong, but none of the others belongs there"
ALTERNATIVES = CANDIDATES - 1


@dataclass
class Clues:
    """Of one sentence."""

    places: list[int]  # (N): positions, from 1
    alternatives: Tensor  # (N, K - 1): word ids
    values: Tensor  # (N, K, clues)
    evidence: Tensor  # (N): for each given word, in the whole photo or its best region


def places_to_weigh(x: list[str], pinned: Collection[int] = ()) -> list[int]:
    """The words that say something, in letters that the text tower has been taught."""
    return [at for at, word in enumerate(x, 1) if word not in GLUE and word.isascii() and at not in pinned]


class Witness:
    """Gathers clues. `typical` (W, 2) is each word's mean evidence in the photos that it describes, and in all."""

    def __init__(self, model: DECap, typical: Tensor, embed: Embed) -> None:
        assert model.evidence is not None
        self.model = model
        self.evidence: Evidence = model.evidence
        self.device = model.segment.device
        self.typical = typical.to(self.device)
        self.embed = embed
        self.outside: dict[str, Tensor] = {}  # the vectors of words that the vocabulary lacks
        self.blank = model.see(torch.zeros(1, *model.backbone["shape"], device=self.device))
        table = model.language_fc.weight.detach()
        self.embeddings = F.normalize(table - table.mean(0), dim=1)  # (W, D): alike where words are used alike

    def clues(self, features: Tensor, x: list[str], places: list[int], hidden: Collection[str] = ()) -> Clues:
        """`features` (V, C) are the photo's. The words in `hidden` are treated as if the vocabulary lacked them."""
        model = self.model
        known = [UNKNOWN if word in hidden else model.vocabulary.ids.get(word, UNKNOWN) for word in x]
        ids = torch.tensor([START, *known], device=self.device)
        given = ids[places]  # (N)
        regions = self.evidence.centred_photos(features[None].float())[0]  # (V, C)
        by_region = self.evidence(regions).float()  # (V, W)
        vectors = self._vectors([x[at - 1] for at in places])  # (N, C)
        given_by_region = SCALE * (regions @ vectors.T).float()  # (V, N)
        seen, seen_doubt = self._expectations(model.see(features[None]), by_region[0], ids, places)  # (N, W), (N)
        blind, blind_doubt = self._expectations(self.blank, torch.zeros_like(by_region[0]), ids, places)

        likeness = self.embeddings[given] @ self.embeddings.T  # (N, W)
        promise = seen + 6 * likeness + by_region.amax(0)  # a rough score, that only picks the candidates
        promise[:, ~model.content] = -math.inf
        promise.scatter_(1, given[:, None], -math.inf)
        others = promise.topk(min(ALTERNATIVES, promise.shape[1])).indices  # (N, K - 1)

        in_sentence = torch.bincount(ids, minlength=len(model.content))
        about_given = self._about(given[:, None], seen, blind, given_by_region[..., None], in_sentence - 1)
        about_others = self._about(others, seen, blind, by_region[:, others], in_sentence)
        about_pairs = [
            likeness.gather(1, others),
            (self.evidence.vectors[others] @ vectors[:, :, None])[..., 0],
        ]
        about_place = [
            seen_doubt,
            blind_doubt,
            seen.amax(1),
            given == UNKNOWN,
            torch.full_like(seen_doubt, math.log(len(places))),
            blind.gather(1, given[:, None]).mean().expand(len(places)),  # how ordinary the sentence is
        ]

        own = torch.cat([about_given, torch.stack(about_place, -1)[:, None].float()], -1)  # (N, 1, ...)
        is_real = torch.ones_like(about_pairs[0])
        theirs = torch.cat([about_others, torch.stack([*about_pairs, is_real], -1).float()], -1)
        theirs = F.pad(theirs, (0, 0, 0, 1))  # the last candidate is no word, so it has zeros
        values = torch.cat([own.expand(-1, theirs.shape[1], -1), theirs], -1)
        return Clues(places, others.cpu(), values.cpu(), given_by_region.amax(0).cpu())

    def by_region(self, features: Tensor, words: list[str]) -> Tensor:
        """The evidence (V, words) for these words, in the whole photo and in each region."""
        return SCALE * self.evidence.centred_photos(features[None].float())[0] @ self._vectors(words).T

    def _expectations(self, photo: Tensor, evidence: Tensor, ids: Tensor, places: list[int]) -> tuple[Tensor, Tensor]:
        """The log-chances (N, W) of each word at each flagged place, and Edit-FC's log-odds (N) of a REPLACE there."""
        rows = list(range(len(places)))
        flagged = ids.repeat(len(places) + 1, 1)  # the last row gets no flag
        flagged[rows, places] = RANDOM
        h = self.model.encode(photo, flagged, ids.new_ones(1))
        words = self.model.word_logits(h[rows, places], evidence).float()
        ops = self.model.edit_fc(h[-1, places]).float()
        return words.log_softmax(-1), ops[:, OPS.index(REPLACE)] - ops[:, OPS.index(KEEP)]

    def _vectors(self, words: list[str]) -> Tensor:
        """From the model's table or, for a word outside it, from the text tower."""
        ids = self.model.vocabulary.encode(words)
        vectors = self.evidence.vectors[ids]
        strange = [i for i, word_id in enumerate(ids) if word_id == UNKNOWN]
        if strange:
            vectors[strange] = torch.stack([self._outside_vector(words[i]) for i in strange])
        return vectors

    def _outside_vector(self, word: str) -> Tensor:
        if word not in self.outside:
            self.outside[word] = self.evidence.centred_texts(self.embed([prompt(word)]))[0]
        return self.outside[word]

    def _about(self, words: Tensor, seen: Tensor, blind: Tensor, by_region: Tensor, elsewhere: Tensor) -> Tensor:
        """The clues (N, k, ...) that concern one word, for the word ids (N, k)."""
        with_photo = seen.gather(1, words)
        without = blind.gather(1, words)
        best = by_region.amax(0)
        if_there, usually = self.typical[words].unbind(-1)
        telling = if_there - usually  # near zero for a word, such as "next", that the backbone can't see
        clues = [
            with_photo,
            without,
            with_photo - without,
            self.model.log_frequency[words],
            by_region[0],
            best,
            telling,
            telling * (best - (if_there + usually) / 2),  # the log-likelihood ratio of two like bell curves
            (elsewhere[words] > 0) & (words != UNKNOWN),
        ]
        return torch.stack(clues, -1).float()
