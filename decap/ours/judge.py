"""Which word is wrong, and what belongs there (ours, not the paper's). fit_judge.py fits the weights.

A sentence has candidates: each word, replaced by each of its alternatives. Three small scorers weigh them.
1. `words` gives each candidate its log-odds against "nothing is wrong", from the clues of clues.py.
2. `sentences` adds to those, once the text tower has read the sentence and its most promising rewrites.
3. `photos` gives the log-odds that the whole caption is about another photo.
Shapes: N words to weigh, K candidates for each, V visual tokens of C channels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from decap.ours.clues import Clues, Question, Witness, places_to_weigh
from decap.ours.evidence import SCALE, Embed, Evidence
from decap.ours.screening import WRONG_SHARE
from decap.ours.slips import DOUBLED
from decap.result import Doubt
from decap.starts import Start
from decap.text import article_edits, sentences
from model import DECap
from noise import DELETE, REPLACE, Edit, Trace, apply

REWRITES = 3  # that the text tower reads, of a sentence in doubt. Each costs a third as much as a photo
MOST_EDITS = 3  # in a sentence
IN_DOUBT = 0.05  # the suspicion from which a word is listed
RARER_MISMATCH = 2.0  # in log-odds: `photos` is fitted on as many mismatches as matches, and they are rarer than that
MISMATCHES = 0.99  # suspicions from here up are kept for captions of another photo

Weights = dict[str, Tensor]


@dataclass
class Verdict:
    trace: Trace
    suspicion: float | None = None
    doubts: list[Doubt] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    mismatch: bool = False


def score(weights: Weights, name: str, clues: Tensor) -> Tensor:
    """Log-odds (...) from clues (..., n): a linear part, plus one small hidden layer."""
    z = (clues - weights[f"{name}.mean"]) / weights[f"{name}.spread"]
    hidden = F.gelu(z @ weights[f"{name}.in"] + weights[f"{name}.in_bias"])
    return z @ weights[f"{name}.linear"] + hidden @ weights[f"{name}.out"] + weights[f"{name}.bias"]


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

    def edit(self, model: DECap, candidate: tuple[int, int], confidence: float = 1.0) -> Edit:
        word = model.vocabulary.words[int(self.clues.alternatives[candidate])]
        return Edit(REPLACE, self.clues.places[candidate[0]], word, confidence)


def _best(log_odds: Tensor, count: int) -> list[tuple[int, int]]:
    """The likeliest candidates that are words."""
    words = log_odds[:, :-1]
    return [divmod(i, words.shape[1]) for i in words.flatten().topk(min(count, words.numel())).indices.tolist()]


def choose_rewrites(model: DECap, weights: Weights, sentence: Sentence) -> None:
    """Most sentences leave too little doubt to be worth the text tower's time."""
    if sentence.log_odds.flatten().logsumexp(0) < weights["worth_reading"]:
        return
    for candidate in _best(sentence.log_odds, REWRITES):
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


class Judge:
    def __init__(self, model: DECap, embed: Embed) -> None:
        assert model.judge is not None and model.evidence is not None
        self.model = model
        self.weights = model.judge
        self.witness = Witness(model, self.weights["typical"], embed)
        self.reader = Reader(model.evidence, embed)

    def first_look(self, questions: list[Question]) -> list[Sentence]:
        return [
            Sentence(question.features, question.x, clues, score(self.weights, "words", clues.values))
            for question, clues in zip(questions, self.witness.clues(questions), strict=True)
        ]

    def second_look(self, looked_at: list[Sentence]) -> None:
        """Revise their log-odds. The text tower gets all their texts at once, as that is quicker."""
        for sentence in looked_at:
            choose_rewrites(self.model, self.weights, sentence)
        self.reader.read([x for sentence in looked_at for x in [sentence.x, *sentence.rewrites.values()]])
        for sentence in looked_at:
            sentence.log_odds = sentence.log_odds + score(
                self.weights, "sentences", sentence_clues(sentence, self.reader)
            )

    def mismatch(self, looked_at: list[Sentence]) -> float:
        """The log-odds that a caption of these sentences is about another photo."""
        evidence = torch.cat([sentence.clues.evidence for sentence in looked_at])
        clues = photo_clues(looked_at[0].features, [sentence.x for sentence in looked_at], evidence, self.reader)
        return float(score(self.weights, "photos", clues))

    def best_edit(self, sentence: Sentence, share: float) -> Edit | None:
        """The likeliest replacement of a known word. `share` is the sentence's part of the chance of error."""
        chances = chances_of(sentence.log_odds + math.log(share))
        chances = (chances.logit(1e-6) + self.weights["boldness"]).sigmoid()  # on the scale of --caution
        given = [sentence.x[at - 1] for at in sentence.clues.places]
        # A number in figures is doubted for being rare, and would only be spelled out.
        known = torch.tensor([word in self.model.vocabulary.ids and not word.isdigit() for word in given])
        [candidate] = _best(chances * known[:, None], 1)
        return sentence.edit(self.model, candidate, float(chances[candidate])) if known[candidate[0]] else None

    def edits(self, sentence: Sentence, pinned: set[int], share: float, caution: float) -> list[Edit]:
        """One at a time, as a wrong word makes its neighbours look wrong too. None is surer than the one before."""
        made: list[Edit] = []
        while len(made) < MOST_EDITS:
            edit = self.best_edit(sentence, share)
            if edit is None or edit.confidence <= caution:
                break
            made.append(edit._replace(confidence=min(e.confidence for e in [*made, edit])))
            pinned = pinned | {edit.at}
            x = apply(sentence.x, [edit])
            x = apply(x, article_edits(x, [edit.at]))
            places = places_to_weigh(x, pinned)
            if not places:
                break
            [sentence] = self.first_look([Question(sentence.features, x, places)])
            share /= 3  # a second error is rarer than a first
            if not self._may_pass(sentence, share, caution):
                break
            self.second_look([sentence])
        return made

    def _may_pass(self, sentence: Sentence, share: float, caution: float) -> bool:
        """Whether the first look comes near enough to an edit for a second look."""
        edit = self.best_edit(sentence, share)
        return edit is not None and edit.confidence > caution / 4

    def doubts(self, sentence: Sentence, share: float, offset: int) -> list[Doubt]:
        """One for each word that was weighed. The sentence starts after `offset` words."""
        prior = WRONG_SHARE / (1 - WRONG_SHARE)
        chances = chances_of(sentence.log_odds + math.log(share * prior))
        doubts = []
        for i, at in enumerate(sentence.clues.places):
            order = chances[i, :-1].argsort(descending=True)[:3]
            alternatives = [self.model.vocabulary.words[word] for word in sentence.clues.alternatives[i, order]]
            doubts.append(Doubt(offset + at, sentence.x[at - 1], float(chances[i].sum()), alternatives))
        return doubts

    def verdict(self, start: Start, parts: dict[range, Sentence], mismatch: float, caution: float) -> Verdict:
        share = 1 / max(1, len(parts))  # so a long caption isn't more suspect for being long
        doubts: list[Doubt] = []
        edits: list[Edit] = []
        all_right = 1.0
        for span, sentence in parts.items():
            found = self.doubts(sentence, share, span.start)
            doubts += found
            all_right *= max(0.0, 1 - sum(doubt.suspicion for doubt in found))
            if mismatch < 0:
                made = self.edits(sentence, start.part(span).pinned, share, caution)
                edits += [edit._replace(at=edit.at + span.start) for edit in made]

        twice = [at for at in start.doubled if start.words[at - 1] in self.model.vocabulary.ids]
        if twice and mismatch < 0:
            all_right *= 1 - DOUBLED
            doubts = [doubt for doubt in doubts if doubt.at not in twice]
            doubts += [Doubt(at, start.words[at - 1], DOUBLED, []) for at in twice]
            if caution < DOUBLED:
                edits = [edit for edit in edits if edit.at not in twice and edit.at + 1 not in twice]
                edits += [Edit(DELETE, at, None, DOUBLED) for at in twice]

        if mismatch >= 0:
            suspicion = MISMATCHES + (1 - MISMATCHES) * mismatch / (1 + mismatch)
        else:
            suspicion = MISMATCHES * (1 - all_right * _sigmoid(RARER_MISMATCH - mismatch))
        edited = {edit.at for edit in edits}
        most = max((doubt.suspicion for doubt in doubts), default=0.0)
        listed = [doubt for doubt in doubts if doubt.suspicion >= min(IN_DOUBT, most) or doubt.at in edited]
        return Verdict(
            trace=[sorted(edits, key=lambda edit: edit.at)] if edits else [],
            suspicion=suspicion,
            doubts=sorted(listed, key=lambda doubt: doubt.at),
            unjudged=self._unjudged(start, listed),
            mismatch=mismatch >= 0,
        )

    def _unjudged(self, start: Start, doubts: list[Doubt]) -> list[str]:
        """The words outside the vocabulary, unless they are doubted: one look by the backbone can't clear them."""
        doubted = {doubt.word for doubt in doubts if doubt.suspicion >= IN_DOUBT}
        return [word for word in start.words if word not in self.model.vocabulary.ids and word not in doubted]


def _sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def chances_of(log_odds: Tensor) -> Tensor:
    """Each candidate's chance (N, K). What they leave is the chance that nothing is wrong."""
    return F.pad(log_odds.flatten(), (0, 1)).softmax(0)[:-1].view_as(log_odds)


def verdicts(model: DECap, features: Tensor, starts: list[Start], caution: float, embed: Embed) -> list[Verdict]:
    """Judge captions beside their photos' features (captions, V, C), a sentence at a time."""
    judge = Judge(model, embed)
    questions = {}
    for i, (photo, start) in enumerate(zip(features, starts, strict=True)):
        for span in sentences(start.text):
            part = start.part(span)
            if places := places_to_weigh(part.words, part.pinned):
                questions[i, span] = Question(photo, part.words, places)
    captions: list[dict[range, Sentence]] = [{} for _ in starts]
    for (i, span), sentence in zip(questions, judge.first_look(list(questions.values())), strict=True):
        captions[i][span] = sentence

    judge.reader.read([sentence.x for parts in captions for sentence in parts.values()])
    mismatches = [judge.mismatch(list(parts.values())) if parts else -math.inf for parts in captions]
    fitting = [parts for parts, mismatch in zip(captions, mismatches, strict=True) if mismatch < 0]
    judge.second_look([sentence for parts in fitting for sentence in parts.values()])
    return [judge.verdict(*case, caution) for case in zip(starts, captions, mismatches, strict=True)]
