"""What we add to a sampling step (ours, not the paper's). docs/method.md says why, and docs/results.md measures it.

Shapes: B captions, L positions, D the width, N places that want a word, U words on the shortlist.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from decap.english.text import MAX_WORDS, PAD
from decap.recipe.shortlist import Shortlist
from decap.settings import Settings
from model import NOWHERE, Captions, DECap, Edits, likeliest_word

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
    gauged: bool = False  # be as bold as the whole caption looks wrong, and prefer a draft that reads

    @property
    def steers(self) -> bool:
        """Whether anything is added to the paper's step."""
        return bool(self.paced or self.repeat or self.doubt or self.shortlist)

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
            gauged=bool(s.planted),
        )


# Choosing the words


def steered_words(
    model: DECap, shortlist: Shortlist, h: Tensor, x: Captions, new_places: Tensor, options: Decoding
) -> tuple[Tensor, Tensor]:
    """The chance and the id (B, L) of each new word. `new_places` says where it would land, from its position."""
    rows, places = _positions(new_places != NOWHERE, options.fixed)  # (N)
    logits = shortlist.logits(model, h[rows, places], rows)  # (N, U)
    x = x._replace(ids=shortlist.ids[x.ids])  # from here on, a word's id is its column of the logits
    favour_given_words(logits, x, rows, places)
    if options.repeat:
        captions = x.shown()[rows]  # (N, L)
        penalise_repeats(logits, captions, model.content[shortlist.words], options.repeat)
        forbid_neighbours(logits, captions, places + new_places[rows, places])
    chance, column = likeliest_word(logits)
    chances = torch.ones_like(x.favour).index_put((rows, places), chance)
    return chances, torch.zeros_like(x.ids).index_put((rows, places), shortlist.words[column])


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


# Choosing which edits to make now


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


# On a GPU


def with_room(x: Captions) -> Captions:
    """Padded to one of a few lengths, so that there are few graphs to compile."""
    length = 16 * math.ceil((x.ids.shape[1] + ROOM) / 16)
    return x.resized(min(length, MAX_WORDS + 1))


@functools.cache
def as_one_graph(step: Callable[..., tuple[Captions, Edits]]) -> Callable[..., tuple[Captions, Edits]]:
    graph = torch.compile(step, fullgraph=True, mode="reduce-overhead")

    def run(*arguments: object) -> tuple[Captions, Edits]:
        x, edits = graph(*arguments)  # it writes its next results over these
        return Captions(*map(torch.clone, x)), Edits(*map(torch.clone, edits))

    return run
