"""Rows through sample.py's loop, to Results: with several drafts, or with the rules on what is never edited."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from torch import Tensor

import sample
from data import MAX_WORDS
from decap.cli import chunks
from decap.english.starts import Row, Start, from_caption, spans
from decap.english.traces import at_places, joined
from decap.result import CHANGED, EDIT_MODEL, KEPT, Result
from model import DECap
from noise import KEEP
from sample import Decoding, Draft


class _LaterSentence(Draft):
    """No word goes in front of it, as that place is the end of the sentence before."""

    def operations(self, at: int) -> Sequence[str]:
        return [KEEP] if at == 0 else super().operations(at)


def draft_of(start: Start, seed: int = 0) -> Draft:
    kind = _LaterSentence if 0 in start.pinned else Draft
    return kind(start.words, set(start.pinned), random.Random(seed))


def write(
    model: DECap, photos: Tensor, rows: Sequence[Row], steps: int | None, seed: int, options: Decoding
) -> list[Result]:
    """A draft of each length around `options.length`, where the paper has one. The surest is kept."""
    shortest = max(1, options.length - options.drafts // 2)
    ways = [replace(options, length=min(shortest + more, MAX_WORDS)) for more in range(options.drafts)]
    xs = [sample.start(model, "", row.control, seed, way) for row in rows for way in ways]
    sample.write(model, photos.repeat_interleave(len(ways), 0), xs, steps, options)
    best = [max(drafts, key=_sureness) for drafts in chunks(xs, len(ways))]
    return [Result(x.start, x.edits, x.caption, status=CHANGED, writer=EDIT_MODEL) for x in best]


def _sureness(x: Draft) -> float:
    """The log-confidence of its edits, for each starting word."""
    return sum(math.log(edit.confidence + 1e-9) for edits in x.edits for edit in edits) / len(x.start)


def edit(model: DECap, photos: Tensor, rows: Sequence[Row], steps: int, seed: int, options: Decoding) -> list[Result]:
    """Just as sample.py does."""
    xs = [sample.start(model, row.given, row.control, seed, options) for row in rows]
    sample.edit(model, photos, xs, steps, options)
    statuses = [KEPT if x.caption == row.given else CHANGED for x, row in zip(xs, rows, strict=True)]
    return [Result(x.start, x.edits, x.caption, status=status) for x, status in zip(xs, statuses, strict=True)]


def edit_by_the_rules(
    model: DECap, photos: Tensor, rows: Sequence[Row], steps: int, seed: int, options: Decoding
) -> list[Result]:
    """Names and the like are pinned. A long caption is cut into sentences, which go through the loop in one batch."""
    starts = [from_caption(row) for row in rows]
    plain = [start.without_markup() for start in starts]
    captions = [[start.part(span) for span in spans(start, bool(model.evidence))] for start, _ in plain]
    owners = [i for i, parts in enumerate(captions) for _ in parts]
    xs = [draft_of(part, seed) for parts in captions for part in parts]
    sample.edit(model, photos[owners], xs, steps, options)

    results = []
    traces = (x.edits for x in xs)
    for row, start, (_, places), parts in zip(rows, starts, plain, captions, strict=True):
        trace = joined([part.words for part in parts], list(islice(traces, len(parts))))
        results.append(start.result(at_places(trace, places, len(start.words)), row.given, mend_within=steps))
    return results
