"""Work on finished traces: joining those of a caption's sentences, and mending their English after the edits."""

from collections.abc import Collection
from itertools import pairwise

from decap.english.forms import agreeing, is_bound
from decap.english.text import article_edits
from noise import INSERT, REPLACE, Edit, Trace, apply


def joined(parts: list[list[str]], traces: list[Trace]) -> Trace:
    """One trace for the whole caption, from those of its parts, which were edited side by side."""
    whole: Trace = [[] for _ in range(max(map(len, traces)))]
    offsets = [0] * len(whole)  # how many words the earlier parts have, at each pass
    for x, trace in zip(parts, traces, strict=True):
        for number, edits in enumerate(whole):
            own = trace[number] if number < len(trace) else []
            edits += [edit._replace(at=edit.at + offsets[number]) for edit in own]
            offsets[number] += len(x)
            x = apply(x, own)
    return whole


def at_places(trace: Trace, places: Collection[int], length: int) -> Trace:
    """The trace of a whole caption, from that of its words at these places."""
    read = set(places)
    is_read = [at in read for at in range(1, length + 1)]
    whole: Trace = []
    for edits in trace:
        where = [0, *(at for at, seen in enumerate(is_read, 1) if seen)]
        whole.append([edit._replace(at=where[edit.at]) for edit in edits])
        is_read = apply(is_read, [edit._replace(word=True) for edit in whole[-1]])
    return whole


def without_intrusions(length: int, trace: Trace, held: Collection[int]) -> Trace:
    """Less the words that were put in beside a held one. A pin keeps a word, but not a phrase in one piece."""
    origins: list[int | None] = list(range(1, length + 1))  # a word's place at first; 0 if new, and None if it intrudes
    kept: Trace = []
    for edits in trace:
        kept.append([])
        marked = []
        for edit in edits:
            intrudes = edit.at > 0 and origins[edit.at - 1] is None
            if edit.op == INSERT:
                intrudes |= any(origin in held for origin in origins[max(0, edit.at - 1) : edit.at + 1])
            if not intrudes:
                kept[-1].append(edit._replace(at=edit.at - origins[: edit.at].count(None)))
            marked.append(edit._replace(word=None if intrudes else 0))
        origins = apply(origins, marked)
    return kept


def with_forms_kept(start: list[str], trace: Trace) -> Trace:
    """A word that is swapped keeps its number and possessive, where the words that call for them stay."""
    origins: list[int | tuple[int, int]] = list(range(len(start) + 2))  # with both ends; a new word has its edit's
    for number, edits in enumerate(trace):
        marked = [edit._replace(word=(number, i)) for i, edit in enumerate(edits)]
        origins[1:-1] = apply(origins[1:-1], marked)

    mended = [list(edits) for edits in trace]
    for before, origin, after in zip(origins, origins[1:], origins[2:], strict=False):
        if isinstance(origin, tuple) and isinstance(before, int) and after == before + 2:
            if before > 1 and before - 1 not in origins:  # the determiner may have gone
                continue
            number, i = origin
            edit = trace[number][i]
            word = agreeing(edit.word, start, before + 1)
            if word != start[before] and is_bound(start, before + 1):
                mended[number][i] = edit._replace(word=word)
    return mended


def with_articles_mended(
    start: list[str], trace: Trace, pinned: Collection[int], most_passes: int, markup: Collection[int] = ()
) -> Trace:
    """So that "An elephant" never becomes "An man". A mend is an edit of its own, as sure as the one behind it."""
    x = start
    origins: list[int | Edit] = list(range(1, len(x) + 1))  # a word's place in `start`, or the edit that wrote it
    next_at_first = dict(pairwise(origin for origin in origins if origin not in markup))
    for edits in trace:
        x = apply(x, edits)
        origins = apply(origins, [edit._replace(word=edit) for edit in edits])

    mends = []
    read = [i for i, origin in enumerate(origins) if origin not in markup]
    for mend in article_edits([x[i] for i in read], range(1, len(read) + 1)):
        article, noun = origins[read[mend.at - 1]], origins[read[mend.at]]
        if next_at_first.get(article) != noun and article not in pinned:
            confidence = noun.confidence if isinstance(noun, Edit) else 1.0
            mends.append(Edit(REPLACE, read[mend.at - 1] + 1, mend.word, confidence))
    if not mends:
        return trace
    while not trace[-1]:
        trace = trace[:-1]
    if len(trace) < most_passes:
        return [*trace, mends]
    return [*trace[:-1], _folded(trace[-1], mends, len(x))]


def _folded(edits: list[Edit], mends: list[Edit], length: int) -> list[Edit]:
    """A pass that also makes the replacements that should follow it, where their positions are free."""
    marked = [edit._replace(word=edit) for edit in edits]
    origins = apply(range(1, length + len(edits) + 1), marked)  # long enough for the caption before the pass
    by_position = {edit.at: edit for edit in edits}
    for mend in mends:
        origin = origins[mend.at - 1]
        if isinstance(origin, Edit):
            by_position[origin.at] = origin._replace(word=mend.word)
        elif origin not in by_position:
            by_position[origin] = Edit(REPLACE, origin, mend.word, mend.confidence)
    return [by_position[at] for at in sorted(by_position)]
