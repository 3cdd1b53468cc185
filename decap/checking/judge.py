"""The first look of a model that has a judge (ours, not the paper's): two small scorers, which fit_judge.py fits.

A sentence has candidates: each word, replaced by each alternative or by nothing. From the clues of clues.py, the scorer
`words` gives each its log-odds against "nothing is wrong". `photos` gives the log-odds that the whole caption is about
another photo. Shapes: N words to weigh, K candidates for each, V visual tokens of C channels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from data import SIGLIP
from decap.checking import blend
from decap.checking.clues import Clues, Question, Witness, names_several_things, places_to_weigh
from decap.checking.looks import ONE_IN_TEN, Look, Suspect
from decap.english.forms import agreeing, stem
from decap.english.phrases import pauses_of
from decap.english.starts import Start
from decap.english.text import sentences, typed_words
from decap.recipe.evidence import Embed, centred_texts
from model import DECap, Evidence
from noise import DELETE, REPLACE, Edit

MAY_MISMATCH = -3.0  # the log-odds of a mismatch by a caption's first sentence, from which the others are read too
SAID_ELSEWHERE = 0.3  # of its confidence is left to a word that the caption has: the photo suits it in any place

Weights = dict[str, Tensor]


def score(weights: Weights, name: str, clues: Tensor) -> Tensor:
    """Log-odds (...) from clues (..., n): a linear part, plus one small hidden layer."""
    mean = weights[f"{name}.mean"]
    z = (clues[..., : len(mean)] - mean) / weights[f"{name}.spread"]
    hidden = F.gelu(z @ weights[f"{name}.in"] + weights[f"{name}.in_bias"])
    return z @ weights[f"{name}.linear"] + hidden @ weights[f"{name}.out"] + weights[f"{name}.bias"]


def photo_clues(evidence: Evidence, features: Tensor, texts: Tensor, word_evidence: Tensor) -> Tensor:
    """How well a caption suits the photo: its sentences' vectors taken together, and then its words."""
    features = features.float()
    whole = F.normalize(texts.mean(0), dim=0)
    plain = whole.to(features.device) @ F.normalize(features[0], dim=0)
    [by_region] = centred_texts(evidence, whole[None]) @ evidence.centred(features[None])[0].T
    fit = Evidence.SCALE * torch.stack([plain, by_region[0], by_region.max()]).float().cpu()
    best_third = word_evidence.topk(math.ceil(len(word_evidence) / 3)).values
    return torch.cat([fit, word_evidence.mean()[None], best_third.mean()[None]])


@dataclass
class _Sentence:
    question: Question
    origins: list[int]  # where each word stands in the caption, as those that claim nothing are left out
    clues: Clues


def looks(model: DECap, features: Tensor, starts: Sequence[Start], embed: Embed) -> list[Look]:
    """Judge captions beside their photos' features (captions, V, C). All their sentences go through together."""
    assert model.judge is not None
    witness = Witness(model, model.judge["typical"], embed, model.judge.get("peak"))
    asked = [_questions(photo, start) for photo, start in zip(features, starts, strict=True)]
    clues = iter(witness.clues([question for own in asked for question, _ in own]))
    captions = [[_Sentence(question, origins, next(clues)) for question, origins in own] for own in asked]
    found = [_look(model, start, caption) for start, caption in zip(starts, captions, strict=True)]
    _weigh_mismatches(model, found, captions, embed)
    return found


def _questions(features: Tensor, start: Start) -> list[tuple[Question, list[int]]]:
    """One for each sentence that has a word to weigh, with its words' origins."""
    chosen = start.pinned - start.held  # the control words
    pauses = pauses_of(typed_words(start.text)[1][1:-1])
    found = []
    for span in sentences(start.text):
        origins = [i + 1 for i in span if i + 1 not in start.aside]  # the backbone would see a dog in "no dog"
        x = [stem(start.words[at - 1]) for at in origins]  # "dog's" is a rare word, and says no more than "dog"
        places = places_to_weigh(x, [place for place, at in enumerate(origins, 1) if at in chosen])
        if places:
            within = {place: pauses[at] for place, at in enumerate(origins[1:], 2) if at in pauses}
            found.append((Question(features, x, places, pauses=within), origins))
    return found


def _weigh_mismatches(model: DECap, found: list[Look], captions: list[list[_Sentence]], embed: Embed) -> None:
    """A first sentence that suits the photo spares the text tower the others."""
    assert model.judge is not None and model.evidence is not None
    vectors: dict[str, Tensor] = {}
    unclear = [i for i, caption in enumerate(captions) if names_several_things(_said(caption))]
    for read in slice(1), slice(None):
        texts = {i: [" ".join(sentence.question.x) for sentence in captions[i][read]] for i in unclear}
        new = sorted({text for own in texts.values() for text in own} - vectors.keys())
        vectors.update(zip(new, embed(new) if new else [], strict=True))
        for i, own in texts.items():
            features = captions[i][0].question.features
            word_evidence = torch.cat([sentence.clues.evidence for sentence in captions[i]])
            clues = photo_clues(model.evidence, features, torch.stack([vectors[text] for text in own]), word_evidence)
            look = found[i]
            look.mismatch = float(score(model.judge, "photos", clues))
            if model.backbone["name"] == SIGLIP:  # a judge knows one kind of photo. These weights were fitted on many
                look.cosines = dict(bias=1.0, plain=float(clues[0]), centred=float(clues[1]))
                look.mismatch = max(look.mismatch, blend.weighed(blend.stored()["cosines"], look.cosines))
        unclear = [i for i in unclear if found[i].mismatch > MAY_MISMATCH]


def _said(caption: list[_Sentence]) -> list[str]:
    return [sentence.question.x[at - 1] for sentence in caption for at in sentence.clues.places]


def _look(model: DECap, start: Start, caption: list[_Sentence]) -> Look:
    assert model.judge is not None
    known = model.vocabulary.ids
    prior = float(model.judge.get("prior", ONE_IN_TEN))
    suspects = {}
    for sentence in caption:
        log_odds = score(model.judge, "words", sentence.clues.values)  # (N, K)
        log_odds += prior - math.log(len(caption))  # so a long caption isn't more suspect for being long
        for place, ids, own in zip(sentence.clues.places, sentence.clues.alternatives.tolist(), log_odds, strict=True):
            at = sentence.origins[place - 1]
            *chances, of_nothing = own.softmax(0).tolist()
            words = [agreeing(model.vocabulary.words[i], start.words, at) for i in ids]
            edits = _replacements(start, at, words, chances) + [Edit(DELETE, at, None, of_nothing)]
            if stem(start.words[at - 1]) not in known:  # one look by the backbone is too little for an automatic edit
                edits = [edit._replace(confidence=edit.confidence / 2) for edit in edits]
            suspects[at] = Suspect(float(own.logsumexp(0)), sorted(edits, key=lambda edit: -edit.confidence))
    unknown = [word for word in start.without_markup()[0].words if word not in known]
    return Look(start, suspects, unknown, prior=0.0 if "prior" in model.judge else ONE_IN_TEN)


def _replacements(start: Start, at: int, words: list[str], chances: list[float]) -> list[Edit]:
    """Several candidates may be one word, once they have the given word's form."""
    totals: dict[str, float] = {}
    for word, chance in zip(words, chances, strict=True):
        totals[word] = totals.get(word, 0.0) + chance * (SAID_ELSEWHERE if word in start.words else 1)
    return [Edit(REPLACE, at, word, chance) for word, chance in totals.items() if word != start.words[at - 1]]
