"""Names of earlier releases that were replaced, as adapters over today's code. No reader of the method needs this file.

Version 0.1 kept flags and pins in subclasses of `str`. They are translated to tensors on the way in, and back.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from decap.cli import chunks
from decap.ours import slips
from decap.ours.decoding import SURE, Decoding, favour_given_words, forbid_neighbours, penalise_repeats
from decap.ours.doubting import flag_suspects
from decap.ours.shortlist import Shortlist
from decap.result import CHANGED, KEPT, Result
from decap.retyping import retype
from decap.settings import RECIPES
from decap.starts import Row, Start, as_tensors, from_caption, likeliest_slot
from decap.text import SPECIALS, doubled
from model import Captions, DECap, Edits, Effects, mask_of
from noise import DELETE, INSERT, Edit, Trace
from sample import decode, from_noise, one_pass, paper_loop, predict, times_for, traces_of
from train import POOL, Batches, Example, collate


class Flagged(str):
    """A word that is taken to be random. The model is shown <random> in its place."""

    favour = 0.0  # added to the log-probability of writing this same word back


class Pinned(str):
    """A word that may not be replaced or deleted."""


def _positions(x: Sequence[str], kind: type) -> set[int]:
    return {at for at, word in enumerate(x, 1) if isinstance(word, kind)}


def _start(x: Sequence[str]) -> Start:
    text = " ".join(x)
    return Start(text, list(map(str, x)), _positions(x, Pinned), set(doubled(text)))


def _tensors(model: DECap, xs: Sequence[Sequence[str]]) -> Captions:
    x = as_tensors(model, [_start(x) for x in xs])
    flagged = mask_of([_positions(x, Flagged) for x in xs], x.ids)
    favour = torch.zeros_like(x.favour)
    for b, row in enumerate(xs):
        favour[b, 1 : len(row) + 1] = torch.tensor([getattr(word, "favour", 0.0) for word in row])
    return x._replace(flagged=flagged, favour=favour)


def _strings(xs: Sequence[Sequence[str]], x: Captions) -> list[list[str]]:
    rows = []
    for b, row in enumerate(xs):
        marked: list[str] = []
        for at, word in enumerate(row, 1):
            if x.flagged[b, at]:
                flagged = Flagged(word)
                flagged.favour = float(x.favour[b, at])
                marked.append(flagged)
            else:
                marked.append(Pinned(word) if x.pinned[b, at] else word)
        rows.append(marked)
    return rows


def _pinned_if_written_back(edit: Edit, x: Sequence[str]) -> Edit:
    was = x[edit.at - 1] if edit.at else ""
    return edit._replace(word=Pinned(edit.word)) if isinstance(was, Flagged) and was == edit.word else edit


WITH_TEXT_TOWER = RECIPES["default"]


# denoise.py


def our_loop(model: DECap, photos: Tensor, x: Captions, times: Tensor, options: Decoding) -> list[Edits]:
    return paper_loop(model, photos, x, times, options=options)


our_pass = one_pass


def encoded(model: DECap, xs: Sequence[Sequence[str]]) -> Tensor:
    return _tensors(model, xs).shown()


def hidden(model: DECap, photos: Tensor, ids: Tensor, t: int = 1) -> Tensor:
    return model.encode(photos, ids, ids.new_full([1], t))


def new_words(model: DECap, h: Tensor, ids: Tensor, xs: list[list[str]], wanted: list[tuple[int, Edit]]) -> list[Edit]:
    rows, places = ids.new_tensor([(b, edit.at) for b, edit in wanted]).T
    logits = model.language_fc(h[rows, places])
    favour_given_words(logits, _tensors(model, xs), rows, places)
    if model.settings.repeat:
        penalise_repeats(logits, ids[rows], model.content, model.settings.repeat)
        forbid_neighbours(logits, ids[rows], places + 0.5 * ids.new_tensor([e.op == INSERT for _, e in wanted]))
    chances, best = logits[:, len(SPECIALS) :].softmax(-1).max(-1)
    edits = []
    for (b, edit), chance, i in zip(wanted, chances.tolist(), best.tolist(), strict=True):
        if edit.op != DELETE:
            edit = Edit(edit.op, edit.at, model.vocabulary.words[i + len(SPECIALS)], edit.confidence * chance)
        edits.append(_pinned_if_written_back(edit, xs[b]))
    return edits


def propose(model: DECap, photos: Tensor, xs: list[list[str]], t: int = 1) -> list[list[Edit]]:
    x = _tensors(model, xs)
    shortlist = Shortlist.of(model, photos, len(xs) // len(photos))
    options = Decoding.of(model.settings)
    edits = predict(model, photos, shortlist, x, x.ids.new_tensor(t), Effects.on(photos.device), options)
    listed = zip(edits.listed(model.vocabulary), xs, strict=True)
    return [[_pinned_if_written_back(edit, row) for edit in own] for own, row in listed]


def surest(edits: list[Edit], count: int) -> list[Edit]:
    first: list[Edit] = []
    others: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: -edit.confidence):
        yields = any(abs(e.at - edit.at) == 1 or (e.word is not None and e.word == edit.word) for e in first)
        (others if yields else first).append(edit)
    return (first + others)[: max(count, sum(edit.confidence > SURE for edit in first))]


def denoise(model: DECap, photos: Tensor, xs: list[list[str]], steps: int, first_t: int) -> list[Trace]:
    times = times_for(steps, first_t, photos.device)
    passes = decode(model, photos, _tensors(model, xs), times, Decoding.of(model.settings))
    return traces_of(xs, passes, model.vocabulary, bool(model.settings.timed))


def doubt(model: DECap, photos: Tensor, blank: Tensor, xs: list[list[str]]) -> list[list[str]]:
    x = _tensors(model, xs)
    twice = mask_of([_start(row).doubled for row in xs], x.ids)
    return _strings(xs, flag_suspects(model, photos, blank, x, twice))


def likeliest_slips(model: DECap, photo: Tensor, blank: Tensor, x: list[str]) -> list[Edit]:
    return slips.replacements(model, photo, blank, _tensors(model, [x]))


def careful(model: DECap, photo: Tensor, blank: Tensor, x: list[str], caution: float) -> tuple[Trace, float]:
    trace, doubts = slips.careful_edit(model, photo, blank, _start(x), caution, Decoding.of(model.settings))
    return trace, doubts[0].suspicion if doubts else 0.0


def best_slot(model: DECap, photo: Tensor, x: list[str], word: str, slots: range) -> int:
    return likeliest_slot(model, photo, _tensors(model, [x]), word, slots)


# sample.py


def random_start(model: DECap, photo: Tensor, row: Row, length: int, seed: int) -> tuple[str, list[str]]:
    flag = bool(model.settings.told)
    start = from_noise(model, photo, row, length, seed, flag)
    return start.text, _strings([start.words], as_tensors(model, [start], flag))[0]


def given_start(row: Row) -> tuple[str, list[str]]:
    start = from_caption(row)
    return start.text, [Pinned(word) if at in start.pinned else word for at, word in enumerate(start.words, 1)]


def result_of(start: tuple[str, list[str]], trace: Trace, suspicion: float | None = None) -> Result:
    text, x = start
    return Result(list(map(str, x)), trace, retype(text, trace), suspicion, CHANGED if any(trace) else KEPT)


# train.py


class _FirstBatches(Batches):
    """The batches of a run that version 0.1 began: a pool at a time, from one stream of random numbers."""

    @classmethod
    def like(cls, batches: Batches) -> "_FirstBatches":
        return cls(*(getattr(batches, field.name) for field in fields(batches)))

    def whole_batches(self) -> Iterator[list[Example]]:
        size = self.s.batch_size
        first_epoch, done = divmod(self.first_step, self.per_epoch)
        for epoch in count(first_epoch):
            order = np.random.default_rng([self.s.seed, epoch]).permutation(len(self.captions))
            order = np.resize(order, self.per_epoch * size)
            for start in range(done - done % POOL, self.per_epoch, POOL):
                rng = random.Random(f"{self.s.seed} {epoch} {start}")
                examples = [self.example(i, rng) for i in order[start * size : (start + POOL) * size].tolist()]
                examples.sort(key=lambda example: len(example.ids))
                pool = chunks(examples, size)
                rng.shuffle(pool)
                yield from pool[max(0, done - start) :]
            done = 0

    def shares(self, first_step: int, stride: int, places: range) -> Iterator[list[Example]]:
        for batch in islice(self.whole_batches(), first_step - self.first_step, None, stride):
            yield [batch[place] for place in places]

    def parts(self, examples: list[Example]) -> list[tuple[Tensor, ...]]:
        return [collate(examples[part :: self.accumulate]) for part in range(self.accumulate)]
