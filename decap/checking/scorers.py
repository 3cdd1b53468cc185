"""How the judge weighs a sentence (ours, not the paper's). fit_judge.py fits the weights.

A sentence has candidates: each word, replaced by each alternative or by nothing. Three small scorers weigh them.
1. `words` gives each candidate its log-odds against "nothing is wrong", from the clues of clues.py.
2. `sentences` adds to those, once the text tower has read the sentence and its most promising rewrites.
3. `photos` gives the log-odds that the whole caption is about another photo.
Shapes: N words to weigh, K candidates for each, V visual tokens of C channels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from decap.checking.clues import Clues
from decap.english.screening import WRONG_SHARE
from decap.english.text import article_edits
from decap.recipe.evidence import SCALE, Embed, Evidence
from decap.recipe.network import OurDECap
from noise import REPLACE, Edit, apply

REWRITES = 3  # that the text tower reads, of a sentence in doubt. Each costs a third as much as a photo

Weights = dict[str, Tensor]


def score(weights: Weights, name: str, clues: Tensor) -> Tensor:
    """Log-odds (...) from clues (..., n): a linear part, plus one small hidden layer."""
    mean = weights[f"{name}.mean"]
    z = (clues[..., : len(mean)] - mean) / weights[f"{name}.spread"]
    hidden = F.gelu(z @ weights[f"{name}.in"] + weights[f"{name}.in_bias"])
    return z @ weights[f"{name}.linear"] + hidden @ weights[f"{name}.out"] + weights[f"{name}.bias"]


def prior_of(weights: Weights) -> float:
    """The log-odds that a caption is wrong, before it is read."""
    return float(weights.get("prior", math.log(WRONG_SHARE / (1 - WRONG_SHARE))))


class Reader:
    """The text tower, as the judge asks it. Each sentence is embedded once."""

    def __init__(self, evidence: Evidence, embed: Embed) -> None:
        self.evidence = evidence
        self.embed = embed
        self.vectors: dict[str, Tensor] = {}

    def read(self, xs: Sequence[list[str]]) -> list[Tensor]:
        texts = [" ".join(x) for x in xs]
        new = [text for text in dict.fromkeys(texts) if text not in self.vectors]
        if new:
            self.vectors.update(zip(new, self.embed(new), strict=True))
        return [self.vectors[text] for text in texts]

    def fit(self, features: Tensor, xs: Sequence[list[str]]) -> Tensor:
        """How well each sentence suits the photo (sentences, 3): by plain cosine, centred, and in the best region."""
        return self.fit_of_vectors(features, torch.stack(self.read(xs)))

    def fit_of_vectors(self, features: Tensor, texts: Tensor) -> Tensor:
        features = features.float()
        plain = texts.to(features.device) @ F.normalize(features[0], dim=0)
        by_region = self.evidence.centred_texts(texts) @ self.evidence.centred_photos(features[None])[0].T
        return SCALE * torch.stack([plain, by_region[:, 0], by_region.amax(1)], -1).float().cpu()


@dataclass
class Sentence:
    """One sentence, on its way through the scorers."""

    features: Tensor  # (V, C), of its photo
    x: list[str]
    clues: Clues
    log_odds: Tensor  # (N, K), were half of all sentences wrong
    rewrites: dict[tuple[int, int], list[str]] = field(default_factory=dict)  # by candidate
    held: set[int] = field(default_factory=set)  # positions of names and quoted words: doubted, but never changed
    origins: list[int] = field(default_factory=list)  # where each word stood, if those that claim nothing are left out
    pauses: Mapping[int, str] = field(default_factory=dict)  # its punctuation, as phrases.py takes it
    can_go: Callable[[int], bool] = lambda origin: False  # whether the word is a noun that can be taken out
    caption: Sequence[str] = ()  # the words of all its sentences, with those that edits have put in
    weight: float = 1.0  # a sentence among many needs more doubt to be worth reading

    def free_odds(self) -> Tensor:
        """`log_odds`, were all held words right. So a strange name can't hide a wrong word beside it."""
        is_held = torch.tensor([at in self.held for at in self.clues.places])
        return self.log_odds.masked_fill(is_held[:, None], -math.inf)

    def origin(self, at: int) -> int:
        return self.origins[at - 1] if self.origins else at

    def edit(self, model: OurDECap, candidate: tuple[int, int], confidence: float = 1.0) -> Edit:
        word = model.vocabulary.words[int(self.clues.alternatives[candidate])]
        return Edit(REPLACE, self.clues.places[candidate[0]], word, confidence)


def _best(log_odds: Tensor, count: int) -> list[tuple[int, int]]:
    """The likeliest candidates that are words."""
    words = log_odds[:, :-1]
    return [divmod(i, words.shape[1]) for i in words.flatten().topk(min(count, words.numel())).indices.tolist()]


def choose_rewrites(model: OurDECap, weights: Weights, sentence: Sentence) -> None:
    """Most sentences leave too little doubt to be worth the text tower's time."""
    log_odds = sentence.free_odds()
    if log_odds.flatten().logsumexp(0) + math.log(sentence.weight) < weights["worth_reading"]:
        return
    for candidate in _best(log_odds, REWRITES):
        edit = sentence.edit(model, candidate)
        x = apply(sentence.x, [edit])
        sentence.rewrites[candidate] = apply(x, article_edits(x, [edit.at]))


def sentence_clues(sentence: Sentence, reader: Reader) -> Tensor:
    """(N, K, ...): the first scorer's opinion, the sentence's fit, and what each rewrite adds to that fit."""
    N, K = sentence.log_odds.shape
    fits = reader.fit(sentence.features, [sentence.x, *sentence.rewrites.values()])
    gains = torch.zeros(N, K, 4)  # the last is 1 for a rewrite that was read
    for candidate, fit in zip(sentence.rewrites, fits[1:], strict=True):
        gains[candidate] = F.pad(fit - fits[0], (0, 1), value=1)
    at_place = gains.sum(1, keepdim=True) / gains[..., -1:].sum(1, keepdim=True).clamp(min=1)  # the mean, for a word
    parts = [sentence.log_odds[..., None], gains, at_place.expand(N, K, -1), fits[0].expand(N, K, -1)]
    return torch.cat(parts, -1)


def photo_clues(features: Tensor, xs: list[list[str]], word_evidence: Tensor, reader: Reader) -> Tensor:
    """How well the caption's sentences, taken together, and its words suit the photo."""
    whole = F.normalize(torch.stack(reader.read(xs)).mean(0), dim=0)
    fit = reader.fit_of_vectors(features, whole[None])[0]
    best_third = word_evidence.topk(math.ceil(len(word_evidence) / 3)).values
    return torch.cat([fit, word_evidence.mean()[None], best_third.mean()[None]])


def chances_of(log_odds: Tensor) -> Tensor:
    """Each candidate's chance (N, K). What they leave is the chance that nothing is wrong."""
    return F.pad(log_odds.flatten(), (0, 1)).softmax(0)[:-1].view_as(log_odds)
