"""Editing given captions, a sentence at a time: by the denoising loop, or by the rule of slips.py."""

from dataclasses import replace

from torch import Tensor

from decap.cli import chunks
from decap.denoise import Decoding, decode, times_for
from decap.ours import slips
from decap.ours.doubting import chances_wrong, flag_boldly, flag_suspects, op_chances
from decap.ours.drafts import best_edit
from decap.ours.judge import Verdict
from decap.ours.rereading import blank_photo
from decap.starts import Start, as_tensors
from decap.tensors import Trace, mask_of, traces_of
from decap.text import MAX_WORDS, sentences
from decap.traces import joined
from model import DECap


def _spans(start: Start, options: Decoding) -> list[range]:
    """The parts of a caption that are edited apart. One that is too long for the model is always cut."""
    if options.apart or len(start.words) > MAX_WORDS:
        return sentences(start.text)
    return [range(len(start.words))]


def _denoised(model: DECap, photos: Tensor, parts: list[Start], steps: int, options: Decoding) -> list[Trace]:
    """Denoise given sentences, from t = min(steps, T)."""
    s = model.settings
    options = replace(options, shortlist=0)  # a given sentence may call for any word
    x = as_tensors(model, parts)
    doubled = mask_of([part.doubled for part in parts], x.ids)
    if options.doubt and options.bold:
        wrong = chances_wrong(op_chances(model, photos, x))
        x = flag_boldly(x, wrong, doubled)
    elif options.doubt:
        x = flag_suspects(model, photos, blank_photo(model), x, doubled)

    count = len(x.ids) // len(parts)  # of drafts for each
    passes = decode(model, photos, x, times_for(steps, min(steps, s.T), photos.device), options)
    xs = [part.words for part in parts for _ in range(count)]
    traces = traces_of(xs, passes, model.vocabulary, bool(s.timed))
    if count == 1:
        return traces

    chosen = []
    for i, own in enumerate(chunks(traces, count)):
        chances_right = (1 - wrong[i, 1 : len(parts[i].words) + 1]).tolist()
        chosen.append(best_edit(model, photos[i, None], parts[i], own, chances_right))
    return chosen


def in_steps(model: DECap, photos: Tensor, starts: list[Start], steps: int, options: Decoding) -> list[Trace]:
    """Each caption's trace. The sentences of all the captions go through the loop in one batch."""
    parts = []
    owners = []
    for i, start in enumerate(starts):
        for span in _spans(start, options):
            parts.append(start.part(span))
            owners.append(i)
    traces = _denoised(model, photos[owners], parts, steps, options)

    whole = []
    for i in range(len(starts)):
        own = slice(owners.index(i), owners.index(i) + owners.count(i))
        whole.append(joined([part.words for part in parts[own]], traces[own]))
    return whole


def by_rule(model: DECap, photo: Tensor, start: Start, caution: float, options: Decoding) -> Verdict:
    """The careful edit of a model that has no judge."""
    blank = blank_photo(model)
    xs, traces, doubts = [], [], []
    for span in _spans(start, options):
        part = start.part(span)
        trace, found = slips.careful_edit(model, photo, blank, part, caution, options)
        xs.append(part.words)
        traces.append(trace)
        doubts += [replace(doubt, at=doubt.at + span.start) for doubt in found]
    suspicion = max((doubt.suspicion for doubt in doubts), default=0.0)
    unknown = [word for word in start.words if word not in model.vocabulary.ids]
    return Verdict(joined(xs, traces), suspicion, doubts, unknown)
