"""Sampling (paper, sections 3.2 and 3.4): the paper's loop first, then the same loop with our additions.

Shapes: B captions, L positions, D the width, W words in the vocabulary, U of them on the shortlist.
tensors.py has `Captions` and `Edits`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from decap.ours.shortlist import Shortlist
from decap.settings import Settings
from decap.tensors import NOWHERE, Captions, Edits, Effects, allowed, apply_edits
from decap.text import MAX_WORDS, PAD, SPECIALS
from model import DECap


def paper_loop(model: DECap, photos: Tensor, x: Captions, times: Tensor, fixed: bool = False) -> list[Edits]:
    """Equation 6: at each step t, predict an edit for every word of x_t, and apply them all to get x_{t-1}."""
    effects = Effects.on(photos.device)
    drafts = len(x.ids) // len(photos)
    evidence = model.word_evidence(photos).repeat_interleave(drafts, 0)[:, None]  # zeros, in the paper's recipe
    passes = []
    for t in times:
        h = model.encode(photos, x.shown(), t[None])  # (B, L, D)

        op_chances = model.edit_fc(h).float().softmax(-1)  # (B, L, 4)
        op_chance, ops = allowed(x, op_chances, effects).max(-1)  # E_t, (B, L)

        word_logits = model.word_logits(h, evidence).float()  # (B, L, W)
        word_chance, words = _likeliest_word(word_logits)  # C_t, (B, L)

        writes = effects.new[ops] != NOWHERE  # only INSERT and REPLACE use their word
        confidence = torch.where(writes, op_chance * word_chance, op_chance)
        x, edits = apply_edits(x, Edits(ops, words, confidence), effects, fixed)
        passes.append(edits)
    return passes


def _likeliest_word(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Its chance and its id. <pad>, <unk> and their like are never written."""
    chance, index = logits[..., len(SPECIALS) :].softmax(-1).max(-1)
    return chance, index + len(SPECIALS)


def times_for(steps: int, first_t: int, device: torch.device) -> Tensor:
    """The t of each of `steps` passes, falling evenly from `first_t` to 1."""
    later = [1 + round((first_t - 1) * left / (steps - 1)) for left in reversed(range(steps - 1))]
    return torch.tensor([first_t, *later], device=device)


# Our additions. docs/method.md says why each is here, and docs/results.md measures it.

SURE = Settings.sure
SHORTLIST = 512  # words for each photo
ROOM = 12  # words that a caption may grow by, where shapes are fixed


@dataclass(frozen=True)
class Decoding:
    """How to sample. As it stands, it is the paper's way; `Decoding.of` gives a checkpoint's defaults."""

    length: int = 10  # the random words that writing starts from
    drafts: int = 1  # starting lengths to try
    flag: bool = False  # hide the words that are known or thought to be random
    doubt: bool = False  # before editing, flag the suspect words and pin the others
    bold: bool = False  # doubt more of them, as suits a model that has learned from borrowed captions
    paced: bool = False  # apply the surest edits first
    sure: float = SURE  # an edit this confident need not wait for a later pass
    repeat: float = 0.0  # the penalty on writing a word again
    shortlist: int = 0  # write with only this many of the vocabulary's words, picked for each photo
    mend: bool = False  # put "a" and "an" right after writing, as evidence can favour a word that doesn't suit its own
    apart: bool = False  # edit each sentence of a caption by itself
    fixed: bool = False  # for a GPU: no shape changes, and nothing is read back before the end
    compiled: bool = False  # run each pass as one graph; it needs `fixed`

    @classmethod
    def of(cls, s: Settings) -> "Decoding":
        flag = bool(s.told)  # a model that never saw a flag can't be shown one
        return cls(
            length=s.length,
            drafts=s.drafts,
            flag=flag,
            doubt=flag and bool(s.blind or s.borrowed),
            bold=bool(s.borrowed),
            paced=bool(s.paced),
            sure=s.sure,
            repeat=s.repeat,
            shortlist=SHORTLIST if flag and s.evidence else 0,
            mend=bool(s.evidence),
            apart=bool(s.evidence),
        )


def decode(model: DECap, photos: Tensor, x: Captions, times: Tensor, options: Decoding) -> list[Edits]:
    """Each pass's edits: by the paper's loop, unless the options add to it."""
    if options.fixed:
        length = 16 * math.ceil((x.ids.shape[1] + ROOM) / 16)  # few sizes, so few graphs
        x = x.resized(min(length, MAX_WORDS + 1))
    if options.paced or options.repeat or options.doubt or options.shortlist:
        return our_loop(model, photos, x, times, options)
    return paper_loop(model, photos, x, times, options.fixed)


def our_loop(model: DECap, photos: Tensor, x: Captions, times: Tensor, options: Decoding) -> list[Edits]:
    effects = Effects.on(photos.device)
    shortlist = Shortlist.of(model, photos, len(x.ids) // len(photos), options.shortlist, options.fixed)
    passes_left = torch.arange(len(times), 0, -1, device=photos.device)
    one_pass = _compiled_pass() if options.compiled else our_pass
    passes = []
    for t, left in zip(times, passes_left, strict=True):
        x, edits = one_pass(model, photos, shortlist, x, t, left, effects, options)
        if options.compiled:  # a captured graph writes its next results over these
            x, edits = Captions(*map(torch.clone, x)), Edits(*map(torch.clone, edits))
        passes.append(edits)
        if not (options.fixed or model.settings.timed or edits.changing().any()):
            break  # a model that isn't told t would find nothing next time either
    return passes


@functools.cache
def _compiled_pass() -> Callable[..., tuple[Captions, Edits]]:
    return torch.compile(our_pass, fullgraph=True, mode="reduce-overhead")


def our_pass(
    model: DECap,
    photos: Tensor,
    shortlist: Shortlist,
    x: Captions,
    t: Tensor,
    passes_left: Tensor,
    effects: Effects,
    options: Decoding,
) -> tuple[Captions, Edits]:
    """A step of the paper's loop. Each line marked `ours`, here and below, can be taken out by itself."""
    edits = predict(model, photos, shortlist, x, t, effects, options)
    if options.paced:
        edits = surest_first(edits, passes_left, options.sure, options.fixed)  # ours
    return apply_edits(x, edits, effects, options.fixed)


def predict(
    model: DECap, photos: Tensor, shortlist: Shortlist, x: Captions, t: Tensor, effects: Effects, options: Decoding
) -> Edits:
    """The edit that the two heads give for each position."""
    h = model.encode(photos, x.shown(), t[None])  # (B, L, D)
    op_chances = model.edit_fc(h).float().softmax(-1)
    op_chance, ops = allowed(x, op_chances, effects).max(-1)  # (B, L)

    writes = effects.new[ops] != NOWHERE
    rows, places = _positions(writes, options.fixed)  # (N): where a word is wanted
    logits = shortlist.logits(model, h[rows, places], rows)  # (N, U)
    x = x._replace(ids=shortlist.ids[x.ids])  # from here on, a word's id is its column of the logits
    favour_given_words(logits, x, rows, places)  # ours
    if options.repeat:
        captions = x.shown()[rows]  # (N, L)
        penalise_repeats(logits, captions, model.content[shortlist.words], options.repeat)  # ours
        forbid_neighbours(logits, captions, places + effects.new[ops[rows, places]])  # ours
    word_chance, column = _likeliest_word(logits)

    words = torch.zeros_like(ops).index_put((rows, places), shortlist.words[column])
    with_word = op_chance.index_put((rows, places), op_chance[rows, places] * word_chance)
    return Edits(ops, words * writes, torch.where(writes, with_word, op_chance))


def _positions(wanted: Tensor, fixed: bool) -> tuple[Tensor, Tensor]:
    """Language-FC is costly, so a CPU asks it only where needed. A GPU would have to stop and count: it asks at all."""
    if fixed:
        every = torch.arange(wanted.numel(), device=wanted.device)
        return every // wanted.shape[1], every % wanted.shape[1]
    rows, places = wanted.nonzero().T
    return rows, places


def favour_given_words(logits: Tensor, x: Captions, rows: Tensor, places: Tensor) -> None:
    """A doubted word is hidden from the model, but may have been right: give it a head start."""
    logits.scatter_add_(1, x.ids[rows, places, None], x.favour[rows, places, None])


def penalise_repeats(logits: Tensor, captions: Tensor, content: Tensor, penalty: float) -> None:
    """Against a content word that the caption (N, L) has already."""
    logits.scatter_(1, captions, logits.gather(1, captions) - penalty * content[captions])


def forbid_neighbours(logits: Tensor, captions: Tensor, landing: Tensor) -> None:
    """A new word is never the one that it replaces, nor one that stands beside the place where it lands."""
    distance = torch.arange(captions.shape[1], device=captions.device) - landing[:, None]
    logits.scatter_(1, captions.masked_fill(distance.abs() > 1, PAD), -1e4)


def surest_first(edits: Edits, passes_left: Tensor, sure: float, fixed: bool = False) -> Edits:
    """This pass's share of the edits, the surest ones; or more of them, if they are as confident as `sure`.

    Words chosen in one pass don't know of each other. So an edit yields to a surer one beside it or of the same word,
    unless that one yields too.
    """
    wanted = edits.changing()  # (B, L)
    at = torch.arange(wanted.shape[1], device=wanted.device)
    rank = _ranks(edits.confidence.masked_fill(~wanted, -1))
    beside = (at - at[:, None]).abs() == 1  # (L, L)
    same_word = (edits.words[:, None] == edits.words[..., None]) & (edits.words[:, None] != PAD)  # (B, L, L)
    yields_to = (beside | same_word) & (rank[:, None] < rank[..., None])

    free = wanted
    for _ in range(len(at)):  # each round settles at least one more edit
        before = free
        free = wanted & ~(yields_to & free[:, None]).any(-1)
        if not fixed and torch.equal(free, before):
            break

    share = (wanted.sum(1) / passes_left).ceil()
    confident = (free & (edits.confidence > sure)).sum(1)
    turn = _ranks(free * len(at) - rank)  # the free ones, then the others
    return edits.only(turn < torch.maximum(share, confident)[:, None])


def _ranks(values: Tensor) -> Tensor:
    """0 for the highest of each row, 1 for the next, and so on."""
    return values.argsort(dim=1, descending=True, stable=True).argsort(1)
