"""The careful edit of a model that has no judge, as its backbone has no text tower. It goes by a rule.

The rule's weights were chosen on Flickr8k's dev photos. judge.py fits its own.
"""

import math

import torch
from torch import Tensor

from data import MAX_WORDS
from decap.english.claims import unseen
from decap.english.forms import agreeing
from decap.english.starts import Start
from decap.recipe.decoding import Decoding
from decap.recipe.network import OurDECap
from decap.recipe.rereading import reread, usage_vectors
from decap.recipe.sampling import draft_of
from decap.result import Doubt
from noise import DELETE, INSERT, REPLACE, Edit, Trace, apply
from sample import predict

DOUBLED = 0.97  # the confidence that a word twice in a row is wrong: noise seldom makes one, so Edit-FC misses it
MOST_EDITS = 3


def replacements(model: OurDECap, photo: Tensor, blank: Tensor, start: Start) -> list[Edit]:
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
    seen = model.logits_given(h, model.word_evidence(photo)).float().log_softmax(-1)  # (N, W)
    h, _ = reread(model, blank, ids, places.tolist())
    blind = model.logits_given(h, model.word_evidence(blank)).float().log_softmax(-1)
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


def candidates(model: OurDECap, photo: Tensor, blank: Tensor, start: Start, options: Decoding) -> list[Edit]:
    """Every single edit that is worth a thought."""
    [edits] = predict(model, photo, [draft_of(model, start)], 1, options)
    if options.doubt:
        edits += replacements(model, photo, blank, start)
        edits += [Edit(DELETE, at, None, DOUBLED) for at in sorted(start.doubled - start.pinned)]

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


def _after(start: Start, edit: Edit) -> Start:
    """The caption with the edit made, and its new word pinned."""
    x = apply(start.words, [edit])
    was_at = apply(range(1, len(start.words) + 1), [edit._replace(word=None)])  # None for the new word
    pinned = start.pinned & {0}
    doubled = set()
    for at, was in enumerate(was_at, 1):
        if was is None or was in start.pinned:
            pinned.add(at)
        if was in start.doubled and at > 1 and x[at - 1] == x[at - 2]:
            doubled.add(at)
    held = {at for at, was in enumerate(was_at, 1) if was in start.held}
    return Start(" ".join(x), x, pinned, doubled, held)


def _doubt(edit: Edit, x: list[str]) -> Doubt:
    at = max(edit.at, 1)
    return Doubt(at, x[at - 1], edit.confidence, [edit.word] if edit.op == REPLACE else [])


def careful_edit(
    model: OurDECap, photo: Tensor, blank: Tensor, start: Start, caution: float, options: Decoding
) -> tuple[Trace, list[Doubt]]:
    """Up to three edits, one a pass, each more confident than `caution`; and the first candidate, made or not."""
    unknown = {at for at, word in enumerate(start.words, 1) if word not in model.vocabulary.ids}
    held = start.held | unseen(start.words)
    start = Start(start.text, start.words, start.pinned | unknown | held, start.doubled, held)
    trace: Trace = []
    doubts: list[Doubt] = []
    for _ in range(MOST_EDITS):
        edits = candidates(model, photo, blank, start, options)
        if not edits:
            break
        best = max(edits, key=lambda edit: edit.confidence)
        doubts = doubts or [_doubt(best, start.words)]
        if best.confidence <= caution:
            break
        trace.append([best])
        start = _after(start, best)
        caution = (1 + caution) / 2  # a second fault is rarer than a first
    return trace, doubts
