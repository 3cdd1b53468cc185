"""The careful edit (ours, not the paper's): change a word only where it is very likely to be wrong.

A model with a judge goes by judge.py, and any other by the rule of slips.py.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from decap.checking import judge, slips
from decap.checking.judge import Verdict
from decap.cli import MAX_STEPS
from decap.english import screening
from decap.english.claims import marks
from decap.english.retyping import retype
from decap.english.starts import Row, Start, from_caption, spans
from decap.english.text import FUNCTION_WORDS
from decap.english.traces import at_places, joined
from decap.files.records import Record
from decap.recipe import sampling
from decap.recipe.decoding import Decoding
from decap.recipe.evidence import Embed
from decap.recipe.network import OurDECap
from decap.recipe.rereading import blank_photo
from decap.result import CHANGED, MISMATCH, Result


def correct(
    model: OurDECap,
    photos: Tensor,
    rows: Sequence[Row],
    caution: float,
    options: Decoding,
    features: Tensor | None,
    embed: Embed | None,
) -> list[Result]:
    starts = [from_caption(row) for row in rows]
    if model.judge is not None and features is not None and embed is not None:
        verdicts = judge.verdicts(model, features, starts, caution, embed)
    else:
        pairs = zip(photos.split(1), starts, strict=True)
        verdicts = [by_rule(model, photo, start, caution, options) for photo, start in pairs]

    results = []
    for photo, row, start, verdict in zip(photos.split(1), rows, starts, verdicts, strict=True):
        punctuated = replace(start, text=retype(start.text, [], verdict.commas))
        result = punctuated.result(verdict.trace, row.given, mend_within=MAX_STEPS)
        result.suspicion = verdict.suspicion
        result.doubts = verdict.doubts
        result.unjudged = list(dict.fromkeys(verdict.unjudged + _only_aside(start)))
        if screening.describes_nothing(row.given):
            result = replace(start.result([], row.given), suspicion=1.0, status=MISMATCH)
        elif verdict.mismatch:
            result.status = MISMATCH
        if result.status == MISMATCH:
            result.proposal = sampling.write(model, photo, [row], None, 0, options)[0].caption
        results.append(result)

    mended = [i for i, result in enumerate(results) if result.status == CHANGED]
    if mended and features is not None and caution < 1:  # at 1, the second look changes nothing
        new = [Record(i, given=results[i].caption) for i in mended]
        for i, again in zip(
            mended, correct(model, photos[mended], new, 1, options, features[mended], embed), strict=True
        ):
            results[i].remaining = again.suspicion
    return results


def _only_aside(start: Start) -> list[str]:
    """The words that were passed over for claiming nothing, unless the caption also claims them."""
    claimed = {word for at, word in enumerate(start.words, 1) if at not in start.aside}
    markup = marks(start.text).markup
    passed_over = [word for at, word in enumerate(start.words, 1) if at not in markup and word not in claimed]
    return [word for word in passed_over if word not in FUNCTION_WORDS]


def by_rule(model: OurDECap, photo: Tensor, start: Start, caution: float, options: Decoding) -> Verdict:
    """The careful edit of a model that has no judge."""
    blank = blank_photo(model)
    xs, traces, doubts = [], [], []
    plain, places = start.without_markup()
    for span in spans(plain, options.apart):
        part = plain.part(span)
        trace, found = slips.careful_edit(model, photo, blank, part, caution, options)
        xs.append(part.words)
        traces.append(trace)
        doubts += [replace(doubt, at=places[span.start + doubt.at - 1]) for doubt in found]
    suspicion = max((doubt.suspicion for doubt in doubts), default=0.0)
    unknown = [word for word in plain.words if word not in model.vocabulary.ids]
    return Verdict(at_places(joined(xs, traces), places, len(start.words)), suspicion, doubts, unknown)
