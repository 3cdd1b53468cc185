"""Writing and editing with our additions: prepare several drafts, run sample.py's loop, and choose among them."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

import sample
from data import MAX_WORDS, words
from decap.cli import chunks
from decap.english.starts import Row, Start, controls, from_caption, spans
from decap.english.traces import at_places, joined
from decap.recipe import doubting, drafts
from decap.recipe.decoding import Decoding, OurDraft
from decap.recipe.network import OurDECap
from decap.recipe.shortlist import Shortlisted
from decap.result import Result
from noise import Trace


def draft_of(model: OurDECap, start: Start, seed: int = 0, flagged: dict[int, float] | None = None) -> OurDraft:
    """If any words are to be `flagged`, even none, the others are pinned."""
    pinned = set(start.pinned)
    if flagged is not None:
        flagged = {at: favour for at, favour in flagged.items() if at not in pinned}
        pinned |= set(range(1, len(start.words) + 1)) - set(flagged)
    return OurDraft(start.words, pinned, random.Random(seed), flagged or {}, bool(model.settings.timed))


# Writing


def write(
    model: OurDECap, photos: Tensor, rows: Sequence[Row], steps: int | None, seed: int, options: Decoding
) -> list[Result]:
    """A draft of each length around `options.length`, where the paper has one."""
    starts, xs = [], []
    shortest = options.length - options.drafts // 2
    for photo, row in zip(photos.split(1), rows, strict=True):
        for length in range(shortest, shortest + options.drafts):
            rng = random.Random(seed)
            length = _room_for_controls(row, min(max(1, length), MAX_WORDS))
            starts.append(_with_controls(model, photo, row, sample.random_words(model, length, rng), options))
            xs.append(replace(_noise_draft(model, starts[-1], options), rng=rng))

    sample.write(Shortlisted(model, photos, xs, options), photos, xs, steps, options)

    results = []
    for attempts in chunks([(start, x.edits) for start, x in zip(starts, xs, strict=True)], options.drafts):
        start, trace = drafts.best_written(attempts, options.gauged)
        results.append(start.result(trace, given="", mend_within=(steps or model.settings.T) if options.mend else None))
    return results


def _noise_draft(model: OurDECap, start: Start, options: Decoding) -> OurDraft:
    every_word = dict.fromkeys(range(1, len(start.words) + 1), 0.0)
    return draft_of(model, start, flagged=every_word if options.flag else None)


def _room_for_controls(row: Row, length: int) -> int:
    """How many words to start from, so that the control words fit among them."""
    wanted = controls(row)
    if wanted:
        length += 1
    for i, (slot, _) in enumerate(wanted):
        length = max(length, max(slot, i + 1) + len(wanted) - i)  # none goes last, which leaves a sentence hanging
    return length


def _with_controls(model: OurDECap, photo: Tensor, row: Row, random_words: list[str], options: Decoding) -> Start:
    """The random words, with each control word pinned in its slot or, if it has none, where the model expects it."""
    wanted = controls(row)
    length = len(random_words)
    typed = list(random_words)
    start = Start("", list(typed))
    at = 0
    for i, (slot, control) in enumerate(wanted):
        [word] = words(control)
        last = min((later or length - 1) - j for j, (later, _) in enumerate(wanted[i:]))  # leaves room for the rest
        at = slot or _likeliest_slot(model, photo, _noise_draft(model, start, options), word, range(at + 1, last + 1))
        typed[at - 1] = control
        start.words[at - 1] = word
        start.pinned.add(at)
    start.text = " ".join(typed)
    return start


def _likeliest_slot(model: OurDECap, photo: Tensor, x: OurDraft, word: str, slots: range) -> int:
    """Where among `slots` the model most expects a word."""
    t = torch.tensor([model.settings.T], device=photo.device)
    h = model.encode(photo, model.ids_of([x.visible()]), t)[0]  # (L, D)
    [word_id] = model.vocabulary.encode([word])
    chances = model.logits_given(h, model.word_evidence(photo)).softmax(-1)[:, word_id].tolist()
    return max(slots, key=chances.__getitem__)


# Editing in steps


def edit(
    model: OurDECap, photos: Tensor, rows: Sequence[Row], steps: int, seed: int, options: Decoding
) -> list[Result]:
    """A long caption is cut into sentences, which all go through the loop in one batch."""
    starts = [from_caption(row) for row in rows]  # pins control words, and names and the like
    plain = [start.without_markup() for start in starts]
    captions = [[start.part(span) for span in spans(start, options.apart)] for start, _ in plain]
    owners = [i for i, parts in enumerate(captions) for _ in parts]
    sentences = [part for parts in captions for part in parts]
    traces = iter(_edit_sentences(model, photos[owners], sentences, steps, seed, options))

    results = []
    for row, start, (_, places), parts in zip(rows, starts, plain, captions, strict=True):
        trace = joined([part.words for part in parts], list(islice(traces, len(parts))))
        results.append(start.result(at_places(trace, places, len(start.words)), row.given, mend_within=steps))
    return results


def _edit_sentences(
    model: OurDECap, photos: Tensor, starts: list[Start], steps: int, seed: int, options: Decoding
) -> list[Trace]:
    options = replace(options, shortlist=0)  # a given sentence may call for any word
    xs = [draft_of(model, start, seed) for start in starts]
    if options.doubt:
        doubted = zip(starts, doubting.flags(model, photos, starts, options), strict=True)
        xs = [draft_of(model, start, seed, flagged) for start, choices in doubted for flagged in choices]
    sample.edit(Shortlisted(model, photos, xs, options), photos, xs, steps, options)
    return drafts.best_edits(model, photos, starts, [x.edits for x in xs], options.gauged)
