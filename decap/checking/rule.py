"""The first look of a model that has no judge, as its backbone has no text tower. It goes by a rule.

The rule's weights were chosen on Flickr8k's dev photos. judge.py fits its own.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from data import MAX_WORDS
from decap.checking.looks import Look, Suspect, logit
from decap.checking.rereading import reread, usage_vectors
from decap.english.claims import unseen
from decap.english.forms import agreeing
from decap.english.starts import Start, spans
from decap.recipe.sampling import draft_of
from model import DECap
from noise import INSERT, REPLACE, Edit, apply
from sample import Decoding, predict


def replacements(model: DECap, photo: Tensor, blank: Tensor, start: Start) -> list[Edit]:
    """Flag each content word of one caption in turn, all in one batch, and ask what belongs there.

    By Bayes, the odds that the given word w is a slip for v are p(v) / p(w) times the chance of slipping from v to w.
    A rare word has a low p(w), but it is a rare slip too, so it isn't suspect for being rare.
    """
    [ids] = model.ids_of([start.words])
    content = model.content[ids].tolist()
    places = ids.new_tensor([at for at in range(len(ids)) if content[at] and at not in start.pinned])  # (N)
    rows = torch.arange(len(places), device=places.device)
    given = ids[places]
    h, edit_fc_says = reread(model, photo, ids, places.tolist())
    seen = model.word_logits(h, model.word_evidence(photo)).float().log_softmax(-1)  # (N, W)
    h, _ = reread(model, blank, ids, places.tolist())
    blind = model.word_logits(h, model.word_evidence(blank)).float().log_softmax(-1)
    embeddings = usage_vectors(model)
    likeness = embeddings[given] @ embeddings.T  # (N, W)

    # A slip is a frequent word, that suits the sentence, and is like the right one. Edit-FC has a say as well.
    slip = 0.7 * model.log_frequency[given] + 0.3 * blind[rows, given] + 0.4 * edit_fc_says
    log_odds = seen + (slip - seen[rows, given])[:, None] + 5 * likeness
    log_odds[rows, given] = -math.inf
    log_odds[:, ~model.content] = -math.inf
    chances, best = log_odds.sigmoid().max(-1)
    found = zip(places.tolist(), best.tolist(), chances.tolist(), strict=True)
    return [Edit(REPLACE, at, model.vocabulary.words[i], chance) for at, i, chance in found]


def candidates(model: DECap, photo: Tensor, blank: Tensor, start: Start, options: Decoding) -> list[Edit]:
    """Every single edit that is worth a thought."""
    [edits] = predict(model, photo, [draft_of(start)], 1, options)
    if model.settings.told and (model.settings.blind or model.settings.borrowed):
        edits += replacements(model, photo, blank, start)

    worth = []
    for edit in edits:
        if edit.op == REPLACE and edit.word != start.words[edit.at - 1]:
            edit = edit._replace(word=agreeing(edit.word, start.words, edit.at))
            if edit.word == start.words[edit.at - 1]:  # it was the same word in another form
                continue
        intrudes = edit.op == INSERT and start.held & {edit.at, edit.at + 1}
        if 0 < len(apply(start.words, [edit])) <= MAX_WORDS and not intrudes:
            worth.append(edit)
    return worth


def look(model: DECap, photo: Tensor, blank: Tensor, start: Start, options: Decoding) -> Look:
    """A word is as suspect as its best candidate is confident. Words outside the vocabulary are passed over."""
    plain, places = start.without_markup()
    unknown = {at for at, word in enumerate(plain.words, 1) if word not in model.vocabulary.ids}
    held = plain.held | unseen(plain.words)
    fixed = replace(plain, pinned=plain.pinned | unknown | held, held=held)
    suspects = {}
    for span in spans(fixed, bool(model.evidence)):
        found = candidates(model, photo, blank, fixed.part(span), options)
        for edit in sorted(found, key=lambda edit: edit.confidence):  # a word's best comes last, and stays
            at = [0, *places][span.start + edit.at]
            suspects[at or places[0]] = Suspect(logit(edit.confidence), [edit._replace(at=at, confidence=1.0)])
    return Look(start, suspects, [plain.words[at - 1] for at in sorted(unknown)])
