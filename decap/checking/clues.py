"""What the judge weighs (ours, not the paper's): for each word of a sentence, clues that another belongs there.

Each word is flagged in turn, and the edit model says what it expects there, with the photo and without it. The backbone
says how well each word suits the photo, or one of its regions.
Shapes: S sentences, N words to weigh, K candidates for each, W words in the vocabulary;
V visual tokens of C channels.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from data import GLUE, PAD, START, UNKNOWN
from decap.checking.rereading import blank_photo, reread_all, usage_vectors
from decap.cli import chunks
from decap.english.claims import unseen
from decap.english.forms import COUNTS
from decap.english.phrases import LOOKS, nouns
from decap.recipe.evidence import Embed, centred_texts, prompt
from model import DECap, Evidence, padded
from noise import DELETE, OPS, REPLACE

CANDIDATES = 12  # for each word. The last of them stands for "wrong, and nothing belongs there"
ALTERNATIVES = CANDIDATES - 1
FOCUS = 30  # a region's weight for a thing is the softmax of this many times their cosine
TOGETHER = 32  # sentences. They share each product with the vocabulary, which is slow for a few words at a time


class Question(NamedTuple):
    """A sentence whose words are to be weighed."""

    features: Tensor  # (V, C), of its photo
    x: list[str]
    places: list[int]  # (N): positions, from 1
    hidden: Collection[str] = ()  # words to treat as if the vocabulary lacked them
    pauses: Mapping[int, str] = {}  # its punctuation, as phrases.py takes it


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


def names_several_things(said: Iterable[str]) -> bool:
    """A caption such as "two dogs" is never a mismatch, as one edit mends it."""
    return len(set(said) - COUNTS) > 1


class _Sight(NamedTuple):
    """Of one photo."""

    seen: Tensor  # by the model
    regions: Tensor  # (V, C), centred
    whole: Tensor  # (W): each word's evidence in the whole photo
    best: Tensor  # (W): and in its best region


class _Role(NamedTuple):
    """Of a word in its sentence."""

    thing: str  # the noun whose colour or material it gives, or else the word itself
    is_noun: bool
    is_look: bool
    is_count: bool


def _roles(question: Question) -> list[_Role]:
    noun_of = nouns(question.x, question.pauses)
    roles = []
    for at in question.places:
        word = question.x[at - 1]
        is_look = word in LOOKS
        thing = question.x[noun_of.get(at, at) - 1] if is_look else word
        roles.append(_Role(thing, noun_of.get(at) == at, is_look, word in COUNTS))
    return roles


def _of_places(clues: list[Tensor], candidates: int) -> Tensor:
    """(N, K, clues), from clues (N) that a word's candidates share."""
    return torch.stack(clues, -1).float()[:, None].expand(-1, candidates, -1)


def _of_pairs(clues: list[Tensor]) -> Tensor:
    """(N, K, clues), from the alternatives' (N, K - 1). The last candidate is no word, so it has zeros."""
    return F.pad(torch.stack(clues, -1).float(), (0, 0, 0, 1))


class Witness:
    """Gathers clues. `typical` (W, 2) is each word's mean evidence in the photos that it describes, and in all.

    `peak` (W) is its evidence in the few photos that suit it best.
    """

    def __init__(self, model: DECap, typical: Tensor, embed: Embed, peak: Tensor | None = None) -> None:
        assert model.evidence is not None
        self.model = model
        self.evidence: Evidence = model.evidence
        self.device = model.segment.device
        self.typical = typical.to(self.device)
        self.peak = self.typical[:, 0] if peak is None else peak.to(self.device)
        self.embed = embed
        self.outside: dict[str, Tensor] = {}  # the vectors of words that the vocabulary lacks
        self.blank = blank_photo(model)
        self.embeddings = usage_vectors(model)  # (W, D)

    def clues(self, questions: list[Question]) -> list[Clues]:
        photos = {id(question.features): question.features for question in questions}  # sentences share their photo
        sights = {key: self._sight(features) for key, features in photos.items()}
        self._vectors([question.x[at - 1] for question in questions for at in question.places])  # unknown ones, at once

        found: dict[int, Clues] = {}
        by_length = sorted(range(len(questions)), key=lambda i: len(questions[i].x))  # leaves little padding
        for few in chunks(by_length, TOGETHER):
            asked = [questions[i] for i in few]
            found.update(zip(few, self._clues(asked, [sights[id(q.features)] for q in asked]), strict=True))
        return [found[i] for i in range(len(questions))]

    def _sight(self, features: Tensor) -> _Sight:
        [regions] = self.evidence.centred(features[None].float())
        by_region = self.evidence(regions).float()  # (V, W)
        return _Sight(self.model.see(features[None])[0], regions, by_region[0].clone(), by_region.amax(0))

    def _clues(self, questions: list[Question], sights: list[_Sight]) -> list[Clues]:
        """Here, the N words are those of all the sentences, one after another."""
        model = self.model
        counts = [len(question.places) for question in questions]
        owner = torch.arange(len(questions)).repeat_interleave(torch.tensor(counts)).to(self.device)  # (N)
        places = owner.new_tensor([at for question in questions for at in question.places])
        captions = padded([self._ids(question) for question in questions], PAD).to(self.device)  # (S, L)
        given = captions[owner, places]  # (N)
        photos, regions, whole, best = map(torch.stack, zip(*sights, strict=True))
        regions, whole, best = regions[owner], whole[owner], best[owner]  # (N, V, C), (N, W), (N, W)

        # What the backbone says of the given words, which the vocabulary may lack.
        vectors = self._vectors([question.x[at - 1] for question in questions for at in question.places])  # (N, C)
        given_by_region = Evidence.SCALE * (regions @ vectors[:, :, None])[..., 0].float()  # (N, V)
        given_whole, given_best = given_by_region[:, :1], given_by_region.amax(1, keepdim=True)

        # What the edit model expects.
        h, seen_ops = reread_all(model, photos, captions, owner, places)
        seen = model.word_logits(h, whole).float().log_softmax(-1)  # (N, W)
        h, blind_ops = reread_all(model, self.blank, captions, owner, places)
        blind = model.word_logits(h, whole.new_zeros(1)).float().log_softmax(-1)

        likeness = self.embeddings[given] @ self.embeddings.T  # (N, W)
        promise = seen + 6 * likeness + best  # a rough score, that only picks the candidates
        promise.masked_fill_(~model.content, -math.inf)
        promise.scatter_(1, given[:, None], -math.inf)
        others = promise.topk(min(ALTERNATIVES, promise.shape[1])).indices  # (N, K - 1)
        their_vectors = self.evidence.vectors[others]  # (N, K - 1, C)

        given_again = (captions[owner] == given[:, None]).sum(1, keepdim=True) > 1
        others_there = (captions[owner, None] == others[..., None]).any(-1)
        about_given = self._about(given[:, None], seen, blind, given_whole, given_best, given_again)
        about_others = self._about(others, seen, blind, whole.gather(1, others), best.gather(1, others), others_there)
        ordinary = torch.stack([words.mean() for words in blind.gather(1, given[:, None]).split(counts)])  # (S)
        about_place = [
            seen_ops[:, OPS.index(REPLACE)],
            blind_ops[:, OPS.index(REPLACE)],
            seen.amax(1),
            given == UNKNOWN,
            seen.new_tensor(counts).log()[owner],
            ordinary[owner],
        ]
        about_pairs = [
            likeness.gather(1, others),
            (their_vectors @ vectors[:, :, None])[..., 0],
            torch.ones_like(others),
        ]

        # Where the thing is: a colour is weighed in the regions of its noun, and any other word in its own.
        roles = [role for question in questions for role in _roles(question)]
        things = self._vectors([role.thing for role in roles])
        spot = (FOCUS * (regions @ things[:, :, None])).softmax(1).mT @ regions  # (N, 1, C)
        given_there = Evidence.SCALE * (spot @ vectors[:, :, None])[:, 0].float()  # (N, 1)
        others_there = Evidence.SCALE * (spot @ their_vectors.mT)[:, 0].float()  # (N, K - 1)
        more_about_place = [
            seen_ops[:, OPS.index(DELETE)],
            blind_ops[:, OPS.index(DELETE)],
            given_best[:, 0] - self.peak[given],
            given_there[:, 0],
            *seen.new_tensor([role[1:] for role in roles]).T,
        ]
        more_about_pairs = [best.gather(1, others) - self.peak[others], others_there - given_there]

        # A judge reads as many clues as it was fitted on, so new ones go last.
        K = others.shape[1] + 1
        parts = [about_given.expand(-1, K, -1), _of_places(about_place, K)]
        parts += [F.pad(about_others, (0, 0, 0, 1)), _of_pairs(about_pairs)]
        parts += [_of_places(more_about_place, K), _of_pairs(more_about_pairs)]
        by_sentence = [found.cpu().split(counts) for found in (others, torch.cat(parts, -1), given_best[:, 0])]
        return [Clues(question.places, *found) for question, *found in zip(questions, *by_sentence, strict=True)]

    def by_region(self, features: Tensor, words: list[str]) -> Tensor:
        """The evidence (V, words) for these words, in the whole photo and in each region."""
        return Evidence.SCALE * self.evidence.centred(features[None].float())[0] @ self._vectors(words).T

    def _ids(self, question: Question) -> list[int]:
        known = self.model.vocabulary.ids
        return [START, *(UNKNOWN if word in question.hidden else known.get(word, UNKNOWN) for word in question.x)]

    def _vectors(self, words: list[str]) -> Tensor:
        """From the model's table or, for a word outside it, from the text tower."""
        ids = self.model.vocabulary.encode(words)
        vectors = self.evidence.vectors[ids]
        strange = [i for i, word_id in enumerate(ids) if word_id == UNKNOWN]
        new = [word for word in dict.fromkeys(words[i] for i in strange) if word not in self.outside]
        if new:
            embedded = centred_texts(self.evidence, self.embed([prompt(word) for word in new]))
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
