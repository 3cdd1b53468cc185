"""Work on finished traces: joining those of a caption's sentences, and mending "a" and "an" after the edits."""

from collections.abc import Collection

from decap.text import article_edits
from noise import REPLACE, Edit, Trace, apply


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


def with_articles_mended(start: list[str], trace: Trace, pinned: Collection[int], most_passes: int) -> Trace:
    """So that "An elephant" never becomes "An man". A mend is an edit of its own, as sure as the one behind it."""
    x = start
    origins: list[int | Edit] = list(range(1, len(x) + 1))  # a word's place in `start`, or the edit that wrote it
    for edits in trace:
        x = apply(x, edits)
        origins = apply(origins, [edit._replace(word=edit) for edit in edits])

    mends = []
    for mend in article_edits(x, range(1, len(x) + 1)):
        article, noun = origins[mend.at - 1], origins[mend.at]
        as_given = isinstance(article, int) and noun == article + 1
        if not as_given and article not in pinned:
            confidence = noun.confidence if isinstance(noun, Edit) else 1.0
            mends.append(mend._replace(confidence=confidence))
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
