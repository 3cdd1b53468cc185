"""Which word is wrong, and what to do about it (ours, not the paper's): from scorers.py's odds to a caption's verdict.

Shapes: N words to weigh, K candidates for each, V visual tokens of C channels.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from decap.checking.clues import Question, Witness, places_to_weigh
from decap.checking.scorers import (
    Reader,
    Sentence,
    chances_of,
    choose_rewrites,
    photo_clues,
    prior_of,
    score,
    sentence_clues,
)
from decap.checking.slips import DOUBLED
from decap.english.changes import Change, merged, noun_at, replaced, taken_out
from decap.english.forms import COUNTS, agreeing, stem
from decap.english.phrases import pauses_of
from decap.english.starts import Start
from decap.english.text import article_edits, sentences, typed_words
from decap.recipe.evidence import Embed
from decap.recipe.network import OurDECap
from decap.result import IN_DOUBT, Doubt
from noise import DELETE, REPLACE, Edit, Trace, apply

MOST_EDITS = 3  # in a sentence
LISTED = 0.002  # the suspicion from which a word is among the doubts. With a judge of release 0.2, it is IN_DOUBT
RARER_MISMATCH = 2.0  # in log-odds: `photos` is fitted on as many mismatches as matches, and they are rarer than that
SUREST = 2.0  # with a judge of release 0.2, an edit's confidence is at most so many times its word's suspicion
NO_GUESS = 0.15  # the share of a word's suspicion that an alternative must hold; chosen on validation photos
SAID_ALREADY = 8  # an alternative that the caption has must be so many times as likely as none; chosen likewise
MAY_MISMATCH = -3.0  # the log-odds of a mismatch by a caption's first sentence, from which the others are read too
MISMATCHES = 0.99  # suspicions from here up are kept for captions of another photo


@dataclass
class Verdict:
    trace: Trace
    suspicion: float | None = None
    doubts: list[Doubt] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    mismatch: bool = False
    commas: dict[int, bool] = field(default_factory=dict)  # whether one is to stand before each of these words


class Judge:
    def __init__(self, model: OurDECap, embed: Embed) -> None:
        assert model.judge is not None and model.evidence is not None
        self.model = model
        self.weights = model.judge
        self.witness = Witness(model, self.weights["typical"], embed, self.weights.get("peak"))
        self.reader = Reader(model.evidence, embed)
        self.has_one_scale = "prior" in self.weights  # the judges of release 0.2 have none, and take nothing out
        self.prior = prior_of(self.weights)

    def first_look(self, questions: list[Question]) -> list[Sentence]:
        return [
            Sentence(asked.features, asked.x, clues, score(self.weights, "words", clues.values), pauses=asked.pauses)
            for asked, clues in zip(questions, self.witness.clues(questions), strict=True)
        ]

    def second_look(self, looked_at: list[Sentence]) -> None:
        """Revise their log-odds. The text tower gets all their texts at once, as that is quicker."""
        for sentence in looked_at:
            choose_rewrites(self.model, self.weights, sentence)
        if self.has_one_scale:
            looked_at = [sentence for sentence in looked_at if sentence.rewrites]
        self.reader.read([x for sentence in looked_at for x in [sentence.x, *sentence.rewrites.values()]])
        for sentence in looked_at:
            sentence.log_odds = sentence.log_odds + score(
                self.weights, "sentences", sentence_clues(sentence, self.reader)
            )

    def mismatch(self, looked_at: list[Sentence], read: int | None = None) -> float:
        """The log-odds that a caption of these sentences is about another photo, once the first few are `read`."""
        said = {sentence.x[at - 1] for sentence in looked_at for at in sentence.clues.places}
        if self.has_one_scale and len(said - COUNTS) < 2:  # such as "two dogs", which one edit mends
            return -math.inf
        evidence = torch.cat([sentence.clues.evidence for sentence in looked_at])
        xs = [sentence.x for sentence in looked_at[:read]]
        return float(score(self.weights, "photos", photo_clues(looked_at[0].features, xs, evidence, self.reader)))

    def mismatches(self, captions: list[list[Sentence]]) -> list[float]:
        """The same for many. A first sentence that suits the photo spares the text tower the others."""
        read = 1 if self.has_one_scale else None
        self.reader.read([sentence.x for caption in captions for sentence in caption[:read]])
        found = [self.mismatch(caption, read) if caption else -math.inf for caption in captions]
        unclear = [i for i, caption in enumerate(captions) if read and caption[read:] and found[i] > MAY_MISMATCH]
        self.reader.read([sentence.x for i in unclear for sentence in captions[i]])
        for i in unclear:
            found[i] = self.mismatch(captions[i])
        return found

    def _alternatives(self, sentence: Sentence, i: int) -> dict[str, int]:
        """The words that might stand at the i-th place, in the given word's form, each with its best candidate."""
        at = sentence.clues.places[i]
        ids = sentence.clues.alternatives[i].tolist()
        found: dict[str, int] = {}
        for k in sentence.log_odds[i, :-1].argsort(descending=True).tolist():
            found.setdefault(agreeing(self.model.vocabulary.words[ids[k]], sentence.x, at), k)
        found.pop(sentence.x[at - 1], None)
        return found

    def _chances(self, log_odds: Tensor, share: float) -> Tensor:
        """Each candidate's chance (N, K). A word's suspicion is the sum of its candidates' chances."""
        return chances_of(log_odds + math.log(share) + self.prior)

    def best_edit(self, sentence: Sentence, share: float) -> Edit | None:
        """What to do about the most doubted word. `share` is the sentence's part of the chance of error.

        It is replaced if an alternative stands out, and is likelier than none. Or else it goes, if it can: changes.py.
        """
        chances = self._chances(sentence.free_odds(), share)
        i = int(chances.sum(1).argmax())
        at = sentence.clues.places[i]
        suspicion = float(chances[i].sum())
        given = sentence.x[at - 1]
        known = self.model.vocabulary.ids
        # A number in figures is doubted for being rare, and would only be spelled out.
        if at in sentence.held or given.isdigit() or not (given in known or stem(given) in known):
            return None
        word, k = next(iter(self._alternatives(sentence, i).items()), (None, -1))

        if not self.has_one_scale:
            chance = chances_of(sentence.free_odds() + math.log(share))[i, k]
            confidence = float((chance.logit(1e-6) + self.weights["boldness"]).sigmoid())
            return Edit(REPLACE, at, word, min(confidence, SUREST * suspicion)) if word else None
        can_go = sentence.can_go(sentence.origin(at))
        rival = float(chances[i, -1]) * can_go * (SAID_ALREADY if word in sentence.caption else 1)
        if word and chances[i, k] > max(NO_GUESS * suspicion, rival):
            return Edit(REPLACE, at, word, suspicion)
        return Edit(DELETE, at, None, suspicion) if can_go else None

    def edits(self, sentence: Sentence, pinned: set[int], share: float, caution: float) -> list[Edit]:
        """The edits that this sentence would get alone, at its own positions."""
        return [edit for edit, _ in self._mends(sentence, pinned, share, caution)]

    def _mends(self, sentence: Sentence, pinned: set[int], share: float, caution: float) -> list[tuple[Edit, Doubt]]:
        """Edits, each with the doubt behind it. One at a time, as a wrong word makes its neighbours look wrong too."""
        made: list[tuple[Edit, Doubt]] = []
        while len(made) < MOST_EDITS:
            edit = self.best_edit(sentence, share)
            if edit is None or edit.confidence <= caution:
                break
            [doubt] = [doubt for doubt in self.doubts(sentence, share, 0) if doubt.at == sentence.origin(edit.at)]
            if made:  # it rests on the edit before, so it is no more doubted
                doubt.suspicion = min(doubt.suspicion, made[-1][1].suspicion)
            made.append((edit, doubt))
            if edit.op == DELETE:
                break
            pinned = pinned | {edit.at}
            x = apply(sentence.x, [edit])
            x = apply(x, article_edits(x, [edit.at]))
            places = places_to_weigh(x, pinned | sentence.held)
            if not places:
                break
            [again] = self.first_look([Question(sentence.features, x, places, pauses=sentence.pauses)])
            sentence = replace(again, held=sentence.held, origins=sentence.origins)
            share /= 3  # a second error is rarer than a first
            if not self._may_pass(sentence, share, caution):
                break
            self.second_look([sentence])
        return made

    def _may_pass(self, sentence: Sentence, share: float, caution: float) -> bool:
        """Whether the first look comes near enough to an edit for a second look."""
        edit = self.best_edit(sentence, share)
        return edit is not None and edit.confidence > caution / 8

    def doubts(self, sentence: Sentence, share: float, offset: int) -> list[Doubt]:
        """One for each word that was weighed. The sentence starts after `offset` words."""
        of_free = self._chances(sentence.free_odds(), share).sum(1).tolist()
        of_all = self._chances(sentence.log_odds, share).sum(1).tolist()
        doubts = []
        for i, at in enumerate(sentence.clues.places):
            suspicion = of_all[i] if at in sentence.held else of_free[i]
            alternatives = list(self._alternatives(sentence, i))[:3]
            doubts.append(Doubt(offset + sentence.origin(at), sentence.x[at - 1], suspicion, alternatives))
        return doubts

    def verdict(self, start: Start, parts: dict[range, Sentence], mismatch: float, caution: float) -> Verdict:
        share = 1 / max(1, len(parts))  # so a long caption isn't more suspect for being long
        by_sentence = [self.doubts(sentence, share, span.start) for span, sentence in parts.items()]
        if mismatch < 0:
            by_sentence += [[Doubt(at, start.words[at - 1], DOUBLED, [])] for at in _twice(self.model, start)]
        doubts = {doubt.at: doubt for found in by_sentence for doubt in found}
        worst = max((doubt.suspicion for at, doubt in doubts.items() if at not in start.held), default=0.0)
        for at in start.held & doubts.keys():
            doubts[at].suspicion *= 1 - worst  # a name is suspect only as far as no other word is
        all_right = math.prod(max(0.0, 1 - sum(doubt.suspicion for doubt in found)) for found in by_sentence)

        edits: list[Edit] = []
        commas: dict[int, bool] = {}
        if mismatch >= 0:
            suspicion = MISMATCHES + (1 - MISMATCHES) * mismatch / (1 + mismatch)
        else:
            suspicion = MISMATCHES * (1 - all_right * _sigmoid(RARER_MISMATCH - mismatch))
            edits += [Edit(DELETE, at, None, DOUBLED) for at in _twice(self.model, start) if caution < DOUBLED]
            for span, sentence in parts.items():
                pinned = set(range(1, len(sentence.x) + 1)).difference(sentence.clues.places)
                sentence.caption = [*start.words, *(edit.word for edit in edits)]
                for edit, doubt in self._mends(sentence, pinned, share, caution):
                    at = span.start + doubt.at
                    doubts[at] = replace(doubt, at=at)
                    edits.append(edit._replace(at=at))
            edits = _most_doubted_first(edits, doubts)

        edited = {edit.at for edit in edits}
        if self.has_one_scale:
            edits, commas = _spelled_out(start, edits)
        most = max((doubt.suspicion for doubt in doubts.values()), default=0.0)
        least = min(LISTED if self.has_one_scale else IN_DOUBT, most)
        listed = [doubt for at, doubt in doubts.items() if doubt.suspicion >= least or at in edited]
        return Verdict(
            trace=[sorted(edits, key=lambda edit: edit.at)] if edits else [],
            suspicion=suspicion,
            doubts=sorted(listed, key=lambda doubt: doubt.at),
            unjudged=self._unjudged(start, listed),
            mismatch=mismatch >= 0,
            commas=commas,
        )

    def _unjudged(self, start: Start, doubts: list[Doubt]) -> list[str]:
        """The words outside the vocabulary, unless they are doubted: one look by the backbone can't clear them."""
        doubted = {doubt.word for doubt in doubts if doubt.suspicion >= IN_DOUBT}
        return [word for word in start.words if word not in self.model.vocabulary.ids and word not in doubted]


def _can_go(start: Start, offset: int, at: int) -> bool:
    return noun_at(start, offset + at) == offset + at and taken_out(start, offset + at) is not None


def _spelled_out(start: Start, edits: list[Edit]) -> tuple[list[Edit], dict[int, bool]]:
    """All the edits that these call for, and their commas."""
    changes = []
    for edit in edits:
        if edit.op == REPLACE:
            change = replaced(start, edit.at, edit.word)
        else:
            change = Change((edit,)) if edit.at in start.doubled else taken_out(start, edit.at)
        if change:
            changes.append(change.as_sure_as(edit.confidence))
    whole = merged(start, changes)
    return list(whole.edits), dict(whole.commas)


def _twice(model: OurDECap, start: Start) -> list[int]:
    return [at for at in sorted(start.doubled) if start.words[at - 1] in model.vocabulary.ids]


def _most_doubted_first(edits: list[Edit], doubts: dict[int, Doubt]) -> list[Edit]:
    """The edits that pass over no word that is more doubted than theirs. None is surer than one before it."""
    edited = {edit.at for edit in edits}
    bar = max((doubt.suspicion for at, doubt in doubts.items() if at not in edited), default=0.0)
    kept = []
    confidence = 1.0
    for edit in sorted(edits, key=lambda edit: -doubts[edit.at].suspicion):
        if doubts[edit.at].suspicion >= bar:
            confidence = min(confidence, edit.confidence)
            kept.append(edit._replace(confidence=confidence))
    return kept


def _sigmoid(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def _among(read: list[int], positions: set[int]) -> set[int]:
    """A caption's positions, as those of a sentence that is made of its words `read`."""
    return {place for place, at in enumerate(read, 1) if at in positions}


def verdicts(model: OurDECap, features: Tensor, starts: list[Start], caution: float, embed: Embed) -> list[Verdict]:
    """Judge captions beside their photos' features (captions, V, C), a sentence at a time."""
    judge = Judge(model, embed)
    questions, origins = {}, {}
    for i, (photo, start) in enumerate(zip(features, starts, strict=True)):
        unread = start.aside.union(_twice(model, start))  # the backbone would see a dog in "no dog"
        chosen = start.pinned - start.held  # the control words
        pauses = pauses_of(typed_words(start.text)[1][1:-1])
        for span in sentences(start.text):
            read = [index + 1 for index in span if index + 1 not in unread]
            x = [start.words[at - 1] for at in read]
            if places := places_to_weigh(x, _among(read, chosen)):
                within = {place: pauses[at] for place, at in enumerate(read[1:], 2) if at in pauses}
                questions[i, span] = Question(photo, x, places, pauses=within)
                origins[i, span] = read
    captions: list[dict[range, Sentence]] = [{} for _ in starts]
    for (i, span), sentence in zip(questions, judge.first_look(list(questions.values())), strict=True):
        sentence.held = _among(origins[i, span], starts[i].held)
        sentence.origins = [at - span.start for at in origins[i, span]]
        captions[i][span] = sentence
    if judge.has_one_scale:
        for i, span in questions:
            captions[i][span].can_go = partial(_can_go, starts[i], span.start)
            captions[i][span].weight = 1 / len(captions[i])

    mismatches = judge.mismatches([list(parts.values()) for parts in captions])
    fitting = [parts for parts, mismatch in zip(captions, mismatches, strict=True) if mismatch < 0]
    judge.second_look([sentence for parts in fitting for sentence in parts.values()])
    return [judge.verdict(*case, caution) for case in zip(starts, captions, mismatches, strict=True)]
