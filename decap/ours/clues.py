"""What the judge weighs (ours, not the paper's): for each word of a sentence, clues that another belongs there.

Each word is flagged in turn, and the edit model says what it expects there, with the photo and without it. The backbone
says how well each word suits the photo, or one of its regions.
Shapes: S sentences, N words to weigh, K candidates for each, W words in the vocabulary;
V visual tokens of C channels.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from decap.claims import unseen
from decap.cli import chunks
from decap.ours.evidence import SCALE, Embed, Evidence, prompt
from decap.ours.rereading import blank_photo, reread, usage_vectors
from decap.text import GLUE, START, UNKNOWN
from model import DECap

CANDIDATES = 12  # for each word. The last of them stands for "wrong, but none of the others belongs there"
ALTERNATIVES = CANDIDATES - 1
TOGETHER = 32  # sentences. They share each product with the vocabulary, which is slow for a few words at a time


class Question(NamedTuple):
    """A sentence whose words are to be weighed."""

    features: Tensor  # (V, C), of its photo
    x: list[str]
    places: list[int]  # (N): positions, from 1
    hidden: Collection[str] = ()  # words to treat as if the vocabulary lacked them


@dataclass
class Clues:
    """Of one sentence."""

    places: list[int]  # (N): positions, from 1
    alternatives: Tensor  # (N, K - 1): word ids
    values: Tensor  # (N, K, clues)
    evidence: Tensor  # (N): for each given word, in the whole photo or its best region


def places_to_weigh(x: list[str], pinned: Collection[int] = ()) -> list[int]:
    """The words that say something that a photo can show, in letters that the text tower has been taught."""
    skipped = unseen(x).union(pinned)
    return [at for at, word in enumerate(x, 1) if word not in GLUE and word.isascii() and at not in skipped]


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
        self.blank = blank_photo(model)
        self.embeddings = usage_vectors(model)  # (W, D)

    def clues(self, questions: list[Question]) -> list[Clues]:
        return [clues for few in chunks(questions, TOGETHER) for clues in self._clues(few)]

    def _clues(self, questions: list[Question]) -> list[Clues]:
        """Here, the N words are those of all the sentences, one after another."""
        model = self.model
        counts = [len(question.places) for question in questions]
        owner = torch.arange(len(questions)).repeat_interleave(torch.tensor(counts)).to(self.device)  # (N)
        captions = [self._ids(question) for question in questions]
        given = torch.cat([ids[question.places] for ids, question in zip(captions, questions, strict=True)])  # (N)

        # What the backbone says of every word, and of the given ones, which the vocabulary may lack.
        features = torch.stack([question.features for question in questions])  # (S, V, C)
        regions = self.evidence.centred_photos(features.float())
        by_region = self.evidence(regions).float()  # (S, V, W)
        whole, best = by_region[owner, 0], by_region.amax(1)[owner]  # (N, W)
        vectors = self._vectors([question.x[at - 1] for question in questions for at in question.places])  # (N, C)
        given_by_region = SCALE * (regions[owner] @ vectors[:, :, None])[..., 0].float()  # (N, V)
        given_whole, given_best = given_by_region[:, :1], given_by_region.amax(1, keepdim=True)

        # What the edit model expects.
        seen, seen_doubt = self._expectations(model.see(features).split(1), whole, captions, questions)  # (N, W), (N)
        blind, blind_doubt = self._expectations([self.blank] * len(questions), whole.new_zeros(1), captions, questions)

        likeness = self.embeddings[given] @ self.embeddings.T  # (N, W)
        promise = seen + 6 * likeness + best  # a rough score, that only picks the candidates
        promise.masked_fill_(~model.content, -math.inf)
        promise.scatter_(1, given[:, None], -math.inf)
        others = promise.topk(min(ALTERNATIVES, promise.shape[1])).indices  # (N, K - 1)

        times_said = torch.stack([ids.bincount(minlength=len(model.content)) for ids in captions])  # (S, W)
        given_again = times_said[owner, given][:, None] > 1
        others_there = times_said[owner[:, None], others] > 0
        about_given = self._about(given[:, None], seen, blind, given_whole, given_best, given_again)
        about_others = self._about(others, seen, blind, whole.gather(1, others), best.gather(1, others), others_there)
        about_pairs = [
            likeness.gather(1, others),
            (self.evidence.vectors[others] @ vectors[:, :, None])[..., 0],
        ]
        ordinary = torch.stack([words.mean() for words in blind.gather(1, given[:, None]).split(counts)])  # (S)
        about_place = [
            seen_doubt,
            blind_doubt,
            seen.amax(1),
            given == UNKNOWN,
            seen.new_tensor(counts).log()[owner],
            ordinary[owner],
        ]

        own = torch.cat([about_given, torch.stack(about_place, -1)[:, None].float()], -1)  # (N, 1, ...)
        is_real = torch.ones_like(about_pairs[0])
        theirs = torch.cat([about_others, torch.stack([*about_pairs, is_real], -1).float()], -1)
        theirs = F.pad(theirs, (0, 0, 0, 1))  # the last candidate is no word, so it has zeros
        values = torch.cat([own.expand(-1, theirs.shape[1], -1), theirs], -1)
        by_sentence = [found.cpu().split(counts) for found in (others, values, given_best[:, 0])]
        return [Clues(question.places, *found) for question, *found in zip(questions, *by_sentence, strict=True)]

    def by_region(self, features: Tensor, words: list[str]) -> Tensor:
        """The evidence (V, words) for these words, in the whole photo and in each region."""
        return SCALE * self.evidence.centred_photos(features[None].float())[0] @ self._vectors(words).T

    def _ids(self, question: Question) -> Tensor:
        known = self.model.vocabulary.ids
        ids = [UNKNOWN if word in question.hidden else known.get(word, UNKNOWN) for word in question.x]
        return torch.tensor([START, *ids], device=self.device)

    def _expectations(
        self, photos: Sequence[Tensor], evidence: Tensor, captions: list[Tensor], questions: list[Question]
    ) -> tuple[Tensor, Tensor]:
        """The log-chances (N, W) of each word at each flagged place, and Edit-FC's log-odds (N) of a REPLACE there."""
        states, doubts = [], []
        for photo, ids, question in zip(photos, captions, questions, strict=True):  # apart, so that none is padded
            h, doubt = reread(self.model, photo, ids, question.places)
            states.append(h)
            doubts.append(doubt)
        return self.model.word_logits(torch.cat(states), evidence).float().log_softmax(-1), torch.cat(doubts)

    def _vectors(self, words: list[str]) -> Tensor:
        """From the model's table or, for a word outside it, from the text tower."""
        ids = self.model.vocabulary.encode(words)
        vectors = self.evidence.vectors[ids]
        strange = [i for i, word_id in enumerate(ids) if word_id == UNKNOWN]
        new = [word for word in dict.fromkeys(words[i] for i in strange) if word not in self.outside]
        if new:
            embedded = self.evidence.centred_texts(self.embed([prompt(word) for word in new]))
            self.outside.update(zip(new, embedded, strict=True))
        for i in strange:
            vectors[i] = self.outside[words[i]]
        return vectors

    def _about(self, words: Tensor, seen: Tensor, blind: Tensor, whole: Tensor, best: Tensor, said: Tensor) -> Tensor:
        """The clues (N, k, ...) that concern one word, for the word ids (N, k).

        Their evidence is `whole` in the photo and `best` in any region. `said` is whether they stand elsewhere too.
        """
        with_photo = seen.gather(1, words)
        without = blind.gather(1, words)
        if_there, usually = self.typical[words].unbind(-1)
        telling = if_there - usually  # near zero for a word, such as "next", that the backbone can't see
        clues = [
            with_photo,
            without,
            with_photo - without,
            self.model.log_frequency[words],
            whole,
            best,
            telling,
            telling * (best - (if_there + usually) / 2),  # the log-likelihood ratio of two like bell curves
            said & (words != UNKNOWN),
        ]
        return torch.stack(clues, -1).float()
