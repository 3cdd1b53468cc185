"""The denoising loop (paper, section 3.4), and the careful edit. From visual tokens and words to each pass's edits."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from batches import padded
from model import DECap
from noise import DELETE, INSERT, KEEP, REPLACE, Edit, apply
from text import MAX_WORDS, PAD, RANDOM, SPECIALS, START, UNKNOWN

K = dict(th=-0.4, eg=20.0, b0=4.0, b1=0.5, decay=1.0, rounds=3, ed=0.5, cos=3.0, di=0.0)


class Flagged(str):
    """A word that is taken to be random. The model is shown <random> in its place."""

    favour = 0.0  # added to the log-probability of writing this same word back


class Pinned(str):
    """A word that may not be replaced or deleted."""


def encoded(model: DECap, xs: Sequence[Sequence[str]]) -> Tensor:
    ids = model.vocabulary.ids
    rows = [[START, *(RANDOM if isinstance(w, Flagged) else ids.get(w, UNKNOWN) for w in x)] for x in xs]
    return padded(rows, PAD).to(model.segment.device)


def look(model: DECap, features: Tensor) -> list[Tensor]:
    """The photos' side of the model. A model that can also write blind gets each photo again, blanked."""
    return model.see(torch.cat([features, features * 0]) if model.settings.blind else features)


def hidden(model: DECap, photo: list[Tensor], ids: Tensor, t: int) -> Tensor:
    """(2, B, L, D): with the photo and blind; or (1, B, L, D), without a blind pass."""
    views = len(photo[0]) // len(ids)
    return model.encode(photo, ids.repeat(views, 1), ids.new_full([1], t)).unflatten(0, (views, -1))


def new_words(model: DECap, h: Tensor, ids: Tensor, xs: list[list[str]], wanted: list[tuple[int, Edit]]) -> list[Edit]:
    """Language-FC's word for each wanted edit, as (caption number, edit), and its confidence with that word."""
    s, vocabulary = model.settings, model.vocabulary
    rows, places = torch.tensor([(b, edit.at) for b, edit in wanted], device=ids.device).T
    logits = model.language_fc(h[:, rows, places])  # (views, wanted, vocabulary)
    scores = logits[0].lerp(logits[-1], -s.guidance)
    old = [xs[b][edit.at - 1] if edit.at else "" for b, edit in wanted]
    favours = scores.new_tensor([getattr(word, "favour", 0.0) for word in old])
    scores.scatter_add_(1, ids.new_tensor(vocabulary.encode(old))[:, None], favours[:, None])
    if s.repeat:  # against a word that the caption has already, and never one that is beside this place
        used = ids[rows]
        scores.scatter_(1, used, scores.gather(1, used) - s.repeat * model.uncommon[used])
        beside = ids.new_tensor([[e.at - (e.op != INSERT), e.at, min(e.at + 1, ids.shape[1] - 1)] for _, e in wanted])
        scores.scatter_(1, used.gather(1, beside), -math.inf)
    sureness, best = (x.tolist() for x in scores[:, len(SPECIALS) :].softmax(-1).max(-1))
    return [
        e if e.op == DELETE else Edit(e.op, e.at, vocabulary.words[i + len(SPECIALS)], e.confidence * p)
        for (_, e), p, i in zip(wanted, sureness, best, strict=True)
    ]


def propose(model: DECap, photo: list[Tensor], xs: list[list[str]], t: int, doubting: bool = False) -> list[list[Edit]]:
    """One pass: the edits that the two heads predict for each caption. With `doubting`, it flags suspect words in xs."""
    ids = encoded(model, xs)
    h = hidden(model, photo, ids, t)
    chances = model.edit_fc(h).softmax(-1).tolist()  # (views, B, L, 4)
    wanted = []
    for b, x in enumerate(xs):
        if doubting:  # a caption that looks worse beside its photo than alone is about another photo: doubt it more
            misfit = sum(chances[-1][b][at][0] - chances[0][b][at][0] for at in range(1, len(x) + 1)) / len(x)
        for at, word in enumerate([Pinned(), *x]):
            keep, delete, insert, replace = chances[0][b][at]
            if doubting and not isinstance(word, Pinned):
                odds = math.log((delete + replace + 1e-9) / (keep + insert + 1e-9)) + K["eg"] * misfit
                if odds > K["th"]:
                    word = x[at - 1] = Flagged(word)
                    word.favour = K["b0"] - K["b1"] * min(odds, K["b0"] / K["b1"])
            options = [] if isinstance(word, Flagged) else [(keep, KEEP), (insert, INSERT)]
            p, op = max(options + [(delete, DELETE), (replace, REPLACE)] * (not isinstance(word, Pinned)))
            if op != KEEP:
                wanted.append((b, Edit(op, at, None, p)))
    proposals: list[list[Edit]] = [[] for _ in xs]
    for (b, _), edit in zip(wanted, new_words(model, h, ids, xs, wanted) if wanted else [], strict=True):
        proposals[b].append(edit)
    return proposals


@torch.inference_mode()
def denoise(model: DECap, features: Tensor, xs: list[list[str]], steps: int, first_t: int) -> list[list[list[Edit]]]:
    """Each caption's edits at each of `steps` passes, as t falls from `first_t` to 1."""
    s, photo, xs = model.settings, look(model, features), [list(x) for x in xs]
    traces: list[list[list[Edit]]] = [[] for _ in xs]
    active = list(range(len(xs)))
    for left in range(steps, 0, -1):
        t = first_t if left == steps else 1 + round((first_t - 1) * (left - 1) / (steps - 1))
        doubting = left == steps and s.told > 0 and not any(isinstance(w, Flagged) for w in xs[0])
        proposals = propose(model, photo, [xs[b] for b in active], t, doubting)
        for b, edits in zip(active, proposals, strict=True):
            x = xs[b]
            if s.paced:  # words chosen together don't know of each other, so take few at a time, the surest first
                edits = sorted(edits, key=lambda e: -e.confidence * K["decay"] ** e.at)[: math.ceil(len(edits) / left)]
            if not 0 < len(apply(x, edits)) <= MAX_WORDS:
                edits = [edit for edit in edits if edit.op == REPLACE]
            xs[b] = apply(x, edits)
            changes = [edit for edit in edits if edit.op != REPLACE or edit.word != x[edit.at - 1]]
            traces[b].append(sorted(changes, key=lambda edit: edit.at))
        going = [i for i, edits in enumerate(proposals) if edits or s.timed]  # without t, a settled caption stays so
        if not going:
            break
        if len(going) < len(active):
            photo = [part.unflatten(0, (-1, len(active)))[:, going].flatten(0, 1) for part in photo]
            active = [active[i] for i in going]
    return traces


def likeliest_fault(model: DECap, photo: list[Tensor], x: list[str]) -> Edit:
    """Flag each word in turn, ask what belongs there, and return the one edit with the best odds against KEEP.

    By Bayes, the odds that w is a slip for v are p(v) / p(w), times the chance of slipping to w. Slips suit the sentence
    but not the photo, so that chance is taken from the blind pass. A rare word that is right is thus left alone.
    """
    ids = encoded(model, [x]).repeat(len(x) + 1, 1)  # row i has word i flagged, and row 0 has none
    at, given = torch.arange(len(ids), device=ids.device), ids[0].clone()
    ids[at[1:], at[1:]] = RANDOM
    h = hidden(model, [part.repeat_interleave(len(ids), 0) for part in photo], ids, 1)
    keep, delete, insert, replace = model.edit_fc(h[0, 0]).unbind(-1)  # (L), with nothing flagged
    seen, blind = model.language_fc(h[:, at, at]).log_softmax(-1)  # (L, vocabulary)
    embeddings = F.normalize(model.language_fc.weight - model.language_fc.weight.mean(0), dim=1)
    odds = seen + ((blind - seen)[at, given] + K["ed"] * (replace - keep))[:, None]
    odds += K["cos"] * (embeddings[given] @ embeddings.T - 0.5)  # a slip tends to be a word of the same kind
    odds[at, given] = -math.inf
    added = model.language_fc(h[0, 0]).log_softmax(-1) + (insert - keep)[:, None] + K["di"]
    edits = []
    for op, table in (REPLACE, odds), (INSERT, added):
        best, ids = table[:, len(SPECIALS) :].max(-1)
        for i, (p, w) in enumerate(zip(best.sigmoid().tolist(), ids.tolist(), strict=True)):
            edits.append(Edit(op, i, model.vocabulary.words[w + len(SPECIALS)], p))
    edits += [
        Edit(DELETE, i, None, p) for i, p in enumerate((delete - keep + K["di"]).sigmoid().tolist()) if len(x) > 1
    ]
    allowed = [e for e in edits if e.op == INSERT or e.at and not isinstance(x[e.at - 1], Pinned)]
    return max(allowed, key=lambda edit: edit.confidence)


@torch.inference_mode()
def careful(model: DECap, features: Tensor, x: list[str], caution: float) -> tuple[list[list[Edit]], float]:
    """Up to three edits, one a pass, each more confident than `caution`; and the confidence of the first candidate."""
    x = [w if w in model.vocabulary.ids else Pinned(w) for w in x]  # the model can't judge what it doesn't know
    photo, faults = look(model, features[None]), list[Edit]()
    for _ in range(K["rounds"]):
        if model.settings.told and model.settings.blind:
            fault = likeliest_fault(model, photo, x)
        else:  # the paper's model can't be asked about one word
            fault = max(propose(model, photo, [x], 1)[0], key=lambda e: e.confidence, default=Edit(KEEP, 0, None, 0.0))
        faults.append(fault)
        if fault.confidence <= caution:
            break
        x = apply(x, [fault._replace(word=Pinned(fault.word))])
    return [[fault] for fault in faults if fault.confidence > caution], faults[0].confidence


@torch.inference_mode()
def best_slot(model: DECap, features: Tensor, x: list[str], word: str, slots: range) -> int:
    """Where among `slots` the model most expects a word."""
    h = hidden(model, model.see(features[None]), encoded(model, [x]), model.settings.T)[0, 0]
    chances = model.language_fc(h).softmax(-1)[:, model.vocabulary.encode([word])[0]].tolist()
    return max(slots, key=chances.__getitem__)
