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

# Chosen on Flickr8k's dev photos. A given word is flagged when its log-odds of being wrong pass DOUBT, after adding
# MISFIT times its caption's misfit. It is then favoured to be written back, by FAVOUR less those log-odds.
DOUBT, MISFIT, FAVOUR = -0.4, 20, 8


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
        scores.scatter_(1, used, scores.gather(1, used) - s.repeat * model.content[used])
        beside = ids.new_tensor([[e.at - (e.op != INSERT), e.at, min(e.at + 1, ids.shape[1] - 1)] for _, e in wanted])
        scores.scatter_(1, used.gather(1, beside), -1e4)
    sureness, best = (x.tolist() for x in scores[:, len(SPECIALS) :].softmax(-1).max(-1))
    return [
        e if e.op == DELETE else Edit(e.op, e.at, vocabulary.words[i + len(SPECIALS)], e.confidence * p)
        for (_, e), p, i in zip(wanted, sureness, best, strict=True)
    ]


def propose(model: DECap, photo: list[Tensor], xs: list[list[str]], t: int, doubting: bool = False) -> list[list[Edit]]:
    """One pass: the edits that the two heads predict for each caption. `doubting` also flags suspect words in xs."""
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
                odds = math.log((delete + replace + 1e-9) / (keep + insert + 1e-9)) + MISFIT * misfit
                if odds > DOUBT:
                    word = x[at - 1] = Flagged(word)
                    word.favour = max(0, FAVOUR - odds)
            options = [] if isinstance(word, Flagged) else [(keep, KEEP), (insert, INSERT)]
            p, op = max(options + [(delete, DELETE), (replace, REPLACE)] * (not isinstance(word, Pinned)))
            if op != KEEP:
                wanted.append((b, Edit(op, at, None, p)))
    proposals: list[list[Edit]] = [[] for _ in xs]
    for (b, _), edit in zip(wanted, new_words(model, h, ids, xs, wanted) if wanted else [], strict=True):
        proposals[b].append(edit)
    return proposals


def surest(edits: list[Edit], count: int) -> list[Edit]:
    """Words chosen in one pass don't know of each other, so an edit yields to a surer one beside it or of its word."""
    first: list[Edit] = []
    others: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: -edit.confidence):
        (others if any(abs(e.at - edit.at) == 1 or e.word == edit.word for e in first) else first).append(edit)
    return (first + others)[:count]


@torch.inference_mode()
def denoise(model: DECap, features: Tensor, xs: list[list[str]], steps: int, first_t: int) -> list[list[list[Edit]]]:
    """Each caption's edits at each of `steps` passes, as t falls from `first_t` to 1."""
    s, photo, xs = model.settings, look(model, features), [list(x) for x in xs]
    traces: list[list[list[Edit]]] = [[] for _ in xs]
    active = list(range(len(xs)))
    for left in range(steps, 0, -1):
        t = first_t if left == steps else 1 + round((first_t - 1) * (left - 1) / (steps - 1))
        # A doubted word needs a later pass to come back. Random starting words are flagged already.
        doubting = left == steps > 1 and s.told > 0 and not any(isinstance(w, Flagged) for w in xs[0])
        proposals = propose(model, photo, [xs[b] for b in active], t, doubting)
        for b, edits in zip(active, proposals, strict=True):
            x = xs[b]
            if s.paced:
                edits = surest(edits, math.ceil(len(edits) / left))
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


def likeliest_slips(model: DECap, photo: list[Tensor], x: list[str]) -> list[Edit]:
    """Flag each content word in turn, all in one batch, and ask what belongs there: a REPLACE for each.

    By Bayes, the odds that the given word w is a slip for v are p(v) / p(w) times the chance of slipping from v to w.
    A rare word has a low p(w), but it is a rare slip too, so it isn't suspect for being rare.
    """
    ids = encoded(model, [x])
    places = [at for at in model.content[ids[0]].nonzero()[:, 0].tolist() if not isinstance(x[at - 1], Pinned)]
    given, rows, ids = ids[0, places], list(range(len(places))), ids.repeat(len(places) + 1, 1)
    ids[rows, places] = RANDOM  # the last row has no flag
    h = hidden(model, [part.repeat_interleave(len(ids), 0) for part in photo], ids, 1)
    seen, blind = model.language_fc(h[:, rows, places]).log_softmax(-1)  # (places, vocabulary)
    keep, _, _, replace = model.edit_fc(h[0, -1, places]).unbind(-1)
    embeddings = F.normalize(model.language_fc.weight - model.language_fc.weight.mean(0), dim=1)
    # A slip is a frequent word, that suits the sentence, and is like the right one. Edit-FC has a say as well.
    slip = 0.7 * model.log_frequency[given] + 0.3 * blind[rows, given] + 0.4 * (replace - keep)
    odds = seen + (slip - seen[rows, given])[:, None] + 5 * embeddings[given] @ embeddings.T
    odds[rows, given] = odds[:, ~model.content] = -math.inf
    sureness, best = (column.tolist() for column in odds.sigmoid().max(-1))
    return [Edit(REPLACE, at, model.vocabulary.words[i], p) for at, i, p in zip(places, best, sureness, strict=True)]


@torch.inference_mode()
def careful(model: DECap, features: Tensor, x: list[str], caution: float) -> tuple[list[list[Edit]], float]:
    """Up to three edits, one a pass, each more confident than `caution`; and the confidence of the first candidate."""
    x = [w if w in model.vocabulary.ids else Pinned(w) for w in x]  # the model can't judge what it doesn't know
    s, photo, trace, suspicions = model.settings, look(model, features[None]), [], []
    for _ in range(3):
        edits = propose(model, photo, [x], 1)[0] + (likeliest_slips(model, photo, x) if s.told and s.blind else [])
        edits = surest([edit for edit in edits if 0 < len(apply(x, [edit])) <= MAX_WORDS], 1)
        suspicions.append(edits[0].confidence if edits else 0.0)
        if suspicions[-1] <= caution:
            break
        trace.append(edits)
        x = apply(x, [edits[0]._replace(word=Pinned(edits[0].word))])
        caution = (1 + caution) / 2  # a second fault is rarer than a first
    return trace, suspicions[0]


@torch.inference_mode()
def best_slot(model: DECap, features: Tensor, x: list[str], word: str, slots: range) -> int:
    """Where among `slots` the model most expects a word."""
    h = hidden(model, model.see(features[None]), encoded(model, [x]), model.settings.T)[0, 0]
    chances = model.language_fc(h).softmax(-1)[:, model.vocabulary.encode([word])[0]].tolist()
    return max(slots, key=chances.__getitem__)
