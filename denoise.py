"""The denoising loop (paper, section 3.4), and the careful edit. From visual tokens and words to each pass's edits."""

import math
from collections.abc import Sequence

from torch import Tensor

from batches import padded
from model import DECap
from noise import DELETE, INSERT, KEEP, REPLACE, Edit, apply
from text import MAX_WORDS, PAD, RANDOM, SPECIALS, START, UNKNOWN

# Chosen on Flickr8k's dev photos. A given word is flagged when its log-odds of being wrong pass DOUBT, and is then
# favoured to be written back, by FAVOUR less those log-odds. A caption whose misfit passes MISFIT adds STRAY to them.
DOUBT, FAVOUR, MISFIT, STRAY = 2, 10, 0.2, 7
SURE = 0.25  # an edit this confident need not wait for a later pass
DOUBLED = 0.97  # the confidence that a word twice in a row is wrong: noise seldom makes one, so Edit-FC misses it
Trace = list[list[Edit]]  # what each pass did


class Flagged(str):
    """A word that is taken to be random. The model is shown <random> in its place."""

    favour = 0.0  # added to the log-probability of writing this same word back


class Pinned(str):
    """A word that may not be replaced or deleted."""


def encoded(model: DECap, xs: Sequence[Sequence[str]]) -> Tensor:
    ids = model.vocabulary.ids
    rows = [[START, *(RANDOM if isinstance(w, Flagged) else ids.get(w, UNKNOWN) for w in x)] for x in xs]
    return padded(rows, PAD).to(model.segment.device)


def hidden(model: DECap, photos: Tensor, ids: Tensor, t: int = 1) -> Tensor:
    """(B, L, D). One photo may serve all the captions."""
    return model.encode(photos.expand(len(ids), -1, -1), ids, ids.new_full([1], t))


def new_words(model: DECap, h: Tensor, ids: Tensor, xs: list[list[str]], wanted: list[tuple[int, Edit]]) -> list[Edit]:
    """Language-FC's word for each wanted edit, as (caption number, edit), and its confidence with that word."""
    vocabulary = model.vocabulary
    rows, places = ids.new_tensor([(b, edit.at) for b, edit in wanted]).T
    scores = model.language_fc(h[rows, places])  # (wanted, vocabulary)
    old = [xs[b][edit.at - 1] if edit.at else "" for b, edit in wanted]
    favours = scores.new_tensor([getattr(word, "favour", 0.0) for word in old])
    scores.scatter_add_(1, ids.new_tensor(vocabulary.encode(old))[:, None], favours[:, None])
    if repeat := model.settings.repeat:  # against a word that the caption has already, and never one beside this place
        used = ids[rows]
        scores.scatter_(1, used, scores.gather(1, used) - repeat * model.content[used])
        beside = ids.new_tensor([[e.at - (e.op != INSERT), e.at, min(e.at + 1, ids.shape[1] - 1)] for _, e in wanted])
        scores.scatter_(1, used.gather(1, beside), -1e4)
    sureness, best = (x.tolist() for x in scores[:, len(SPECIALS) :].softmax(-1).max(-1))
    edits = []
    for (_, edit), p, i, was in zip(wanted, sureness, best, old, strict=True):
        word = vocabulary.words[i + len(SPECIALS)]
        word = Pinned(word) if word == was and isinstance(was, Flagged) else word  # doubted once is enough
        edits.append(edit if edit.op == DELETE else Edit(edit.op, edit.at, word, edit.confidence * p))
    return edits


def propose(model: DECap, photos: Tensor, xs: list[list[str]], t: int = 1) -> list[list[Edit]]:
    """One pass: the edits that the two heads predict for each caption."""
    ids, wanted = encoded(model, xs), []
    h = hidden(model, photos, ids, t)
    for b, chances in enumerate(model.edit_fc(h).softmax(-1).tolist()):
        for at, (word, (keep, delete, insert, replace)) in enumerate(zip([Pinned(), *xs[b]], chances, strict=False)):
            options = [] if isinstance(word, Flagged) else [(keep, KEEP), (insert, INSERT)]
            p, op = max(options + [(delete, DELETE), (replace, REPLACE)] * (not isinstance(word, Pinned)))
            if op != KEEP:
                wanted.append((b, Edit(op, at, None, p)))
    proposals: list[list[Edit]] = [[] for _ in xs]
    for (b, _), edit in zip(wanted, new_words(model, h, ids, xs, wanted) if wanted else [], strict=True):
        proposals[b].append(edit)
    return proposals


def surest(edits: list[Edit], count: int) -> list[Edit]:
    """The `count` surest edits, or more if they are SURE.

    Words chosen in one pass don't know of each other, so an edit yields to a surer one beside it or of its word.
    """
    first: list[Edit] = []
    others: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: -edit.confidence):
        (others if any(abs(e.at - edit.at) == 1 or e.word == edit.word for e in first) else first).append(edit)
    return (first + others)[: max(count, sum(edit.confidence > SURE for edit in first))]


def denoise(model: DECap, photos: Tensor, xs: list[list[str]], steps: int, first_t: int) -> list[Trace]:
    """Each caption's edits at each of `steps` passes, as t falls from `first_t` to 1."""
    s, xs, active = model.settings, list(xs), list(range(len(xs)))
    traces: list[Trace] = [[] for _ in xs]
    for left in range(steps, 0, -1):
        t = first_t if left == steps else 1 + round((first_t - 1) * (left - 1) / (steps - 1))
        proposals = propose(model, photos, [xs[b] for b in active], t)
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
            photos, active = photos[going], [active[i] for i in going]
    return traces


def doubt(model: DECap, photos: Tensor, blank: Tensor, xs: list[list[str]]) -> list[list[str]]:
    """The captions with their suspect words flagged, and the others pinned."""
    ids = encoded(model, xs)
    seen, blind = (model.edit_fc(hidden(model, view, ids)[:, 1:]).softmax(-1) for view in (photos, blank))
    keep, delete, _, replace = seen.unbind(-1)  # (B, L)
    real = ids[:, 1:] != PAD
    # A caption that looks worse beside its photo than alone is about another photo.
    misfit = ((blind[..., 0] - keep) * real).sum(1, keepdim=True) / real.sum(1, keepdim=True)
    odds = (delete + replace).logit(1e-6) + STRAY * (misfit > MISFIT)
    odds[(ids[:, 1:] == ids[:, :-1]) & (ids[:, 1:] != UNKNOWN)] = FAVOUR  # a word twice in a row

    def judged(word: str, log_odds: float) -> str:
        if log_odds <= DOUBT or isinstance(word, Pinned):
            return Pinned(word)
        flagged = Flagged(word)
        flagged.favour = max(0, FAVOUR - log_odds)
        return flagged

    return [list(map(judged, x, row)) for x, row in zip(xs, odds.tolist(), strict=True)]


def likeliest_slips(model: DECap, photo: Tensor, blank: Tensor, x: list[str]) -> list[Edit]:
    """Flag each content word in turn, all in one batch, and ask what belongs there: a REPLACE for each.

    By Bayes, the odds that the given word w is a slip for v are p(v) / p(w) times the chance of slipping from v to w.
    A rare word has a low p(w), but it is a rare slip too, so it isn't suspect for being rare.
    """
    ids = encoded(model, [x])
    places = [at for at in model.content[ids[0]].nonzero()[:, 0].tolist() if not isinstance(x[at - 1], Pinned)]
    given, rows, ids = ids[0, places], list(range(len(places))), ids.repeat(len(places) + 1, 1)
    ids[rows, places] = RANDOM  # the last row has no flag
    views = [hidden(model, view, ids) for view in (photo, blank)]
    seen, blind = (model.language_fc(h[rows, places]).log_softmax(-1) for h in views)  # (places, vocabulary)
    keep, _, _, replace = model.edit_fc(views[0][-1, places]).unbind(-1)
    embeddings = model.language_fc.weight - model.language_fc.weight.mean(0)
    norms = embeddings.norm(dim=1)
    likeness = embeddings[given] @ embeddings.T / norms / norms[given, None]
    # A slip is a frequent word, that suits the sentence, and is like the right one. Edit-FC has a say as well.
    slip = 0.7 * model.log_frequency[given] + 0.3 * blind[rows, given] + 0.4 * (replace - keep)
    odds = seen + (slip - seen[rows, given])[:, None] + 5 * likeness
    odds[rows, given] = odds[:, ~model.content] = -math.inf
    sureness, best = (column.tolist() for column in odds.sigmoid().max(-1))
    return [Edit(REPLACE, at, model.vocabulary.words[i], p) for at, i, p in zip(places, best, sureness, strict=True)]


def careful(model: DECap, photo: Tensor, blank: Tensor, x: list[str], caution: float) -> tuple[Trace, float]:
    """Up to three edits, one a pass, each more confident than `caution`; and the confidence of the first candidate."""
    x = [w if w in model.vocabulary.ids else Pinned(w) for w in x]  # the model can't judge what it doesn't know
    s, trace, suspicions = model.settings, [], []
    for _ in range(3):
        edits = propose(model, photo, [x])[0]
        if s.told and s.blind:
            twice = [at for at in range(2, len(x) + 1) if x[at - 1] == x[at - 2] and not isinstance(x[at - 1], Pinned)]
            edits += likeliest_slips(model, photo, blank, x) + [Edit(DELETE, at, None, DOUBLED) for at in twice]
        edits = surest([edit for edit in edits if 0 < len(apply(x, [edit])) <= MAX_WORDS], 1)[:1]
        suspicions.append(edits[0].confidence if edits else 0.0)
        if suspicions[-1] <= caution:
            break
        trace.append(edits)
        x = apply(x, [edits[0]._replace(word=Pinned(edits[0].word))])
        caution = (1 + caution) / 2  # a second fault is rarer than a first
    return trace, suspicions[0]


def best_slot(model: DECap, photo: Tensor, x: list[str], word: str, slots: range) -> int:
    """Where among `slots` the model most expects a word."""
    h = hidden(model, photo, encoded(model, [x]), model.settings.T)[0]
    chances = model.language_fc(h).softmax(-1)[:, model.vocabulary.encode([word])[0]].tolist()
    return max(slots, key=chances.__getitem__)
