"""What a user can make of a caption without typing: take each edit or leave it, and pick other words for doubted ones.

The page knows no grammar, so it is given every outcome. Choices that can affect each other, as two do that share an
article, form a *spot*, which lists its text for each combination of them. All else in the caption stays as it is.

A caption is handled as its *parts*: the words at the odd places, and the gaps between them at the even ones. So word
`at` is part 2 * at - 1.
"""

from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import reduce
from itertools import pairwise, product
from math import prod
from typing import Any

from decap.english import text
from decap.english.retyping import retype
from decap.result import Doubt, Result
from noise import REPLACE, Edit, apply

_MAX_OUTCOMES = 200  # of a spot. Past that, its least doubted word gives up its alternatives.
_ARTICLES = {"a", "an"}
_Run = tuple[int, int, int, int]  # (start, end) in the original's parts, then in the suggestion's


@dataclass
class _Change:
    """One edit as a reader sees it: a run of words that is replaced, deleted or inserted, from gap to gap."""

    start: int  # these parts of the original
    end: int
    parts: list[str]  # become these
    origins: list[int]  # for each new word, the word of the original that it replaces, or 0


@dataclass
class _Spot:
    start: int
    end: int
    changes: list[_Change] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    def options(self) -> list[range]:
        """For each change, whether it is taken. For each doubt, which alternative, where 0 is none."""
        return [range(2) for _ in self.changes] + [range(1 + len(doubt.alternatives)) for doubt in self.doubts]


def spots(original: str, result: Result, fixed: int = 0) -> list[dict[str, Any]]:
    """The spots in order, as choices.js describes them. The first `fixed` words are a prefix, and have none."""
    before = text.WORD.split(original)
    given = text.words(original)
    in_given = _matches(result.start, given)  # they differ where control words were put into the caption
    doubts = []
    for doubt in result.main_doubts():
        if in_given.get(doubt.at, 0) > fixed:
            doubts.append(replace(doubt, at=in_given[doubt.at]))
    changes = []
    if result.caption != original:
        changes = _changes(before, text.WORD.split(result.caption), _origins(given, result, in_given))
    if not (changes or doubts):
        return []

    sentences = text.sentences(original)
    described = []
    for spot in _grouped(given, changes, doubts, fixed):
        near = [s for s in sentences if 2 * s.start < spot.end and spot.start <= 2 * s.stop] or [range(0)]
        window = min(2 * max(fixed, near[0].start), spot.start - spot.start % 2), max(2 * near[-1].stop + 1, spot.end)
        described.append(_described(spot, before, window))
    return described


# The model's edits, as changes


def _matches(x: list[str], y: list[str]) -> dict[int, int]:
    """The words that two captions share, as {place in x: place in y}, counted from 1."""
    if x == y:
        return {at: at for at in range(1, len(x) + 1)}
    places = {}
    for i, j, size in SequenceMatcher(None, x, y, autojunk=False).get_matching_blocks():
        for k in range(1, size + 1):
            places[i + k] = j + k
    return places


def _origins(given: list[str], result: Result, in_given: dict[int, int]) -> list[int]:
    """Each word's place in `given`, for the result's caption. A replaced word keeps it; an inserted one has 0."""
    new = text.words(result.caption)
    places = [in_given.get(at, 0) for at in range(1, len(result.start) + 1)]
    for edits in result.edits:
        places = apply(places, [edit._replace(word=0) for edit in edits if edit.op != REPLACE])
    kept = [at for at in places if at]
    if len(places) == len(new) and kept == sorted(kept) and reduce(apply, result.edits, result.start) == new:
        return places
    shared = _matches(new, given)  # the edits move words, or a caller's own Result doesn't list them
    return [shared.get(at, 0) for at in range(1, len(new) + 1)]


def _changes(before: list[str], after: list[str], origins: list[int]) -> list[_Change]:
    unchanged = [(-1, -1)]  # the words that both have, as parts of the one and the other
    for at, origin in enumerate(origins, 1):
        if origin and before[2 * origin - 1] == after[2 * at - 1]:
            unchanged.append((2 * origin - 1, 2 * at - 1))
    unchanged.append((len(before), len(after)))

    runs: list[_Run] = []
    commas: list[_Run] = []  # the runs that only mend a gap
    for (i, j), (next_i, next_j) in pairwise(unchanged):
        if before[i + 1 : next_i] != after[j + 1 : next_j]:
            is_gap = next_i - i == next_j - j == 2
            (commas if is_gap else runs).append((i + 1, next_i, j + 1, next_j))
    for comma in commas:  # each goes with the nearest edit, which is what called for it
        distances = [max(run[0] - comma[0], comma[0] - run[1]) for run in runs]
        run = runs.pop(distances.index(min(distances))) if runs else comma
        runs.append((min(run[0], comma[0]), max(run[1], comma[1]), min(run[2], comma[2]), max(run[3], comma[3])))
    return [_Change(i, end, after[j:stop], origins[j // 2 : stop // 2]) for i, end, j, stop in sorted(runs)]


# Spots


def _grouped(given: list[str], changes: list[_Change], doubts: list[Doubt], fixed: int) -> list[_Spot]:
    singles = [_Spot(change.start, change.end, [change]) for change in changes]
    singles += [_Spot(*_reach(doubt, given, changes, fixed), [], [doubt]) for doubt in doubts]
    groups: list[_Spot] = []
    for single in sorted(singles, key=lambda spot: spot.start):
        if groups and single.start < groups[-1].end:
            groups[-1].end = max(groups[-1].end, single.end)
            groups[-1].changes += single.changes
            groups[-1].doubts += single.doubts
        else:
            groups.append(single)

    for group in groups:
        if prod(map(len, group.options())) > _MAX_OUTCOMES:
            least = min((doubt for doubt in group.doubts if doubt.alternatives), key=lambda doubt: doubt.suspicion)
            least.alternatives = []
            return _grouped(given, changes, doubts, fixed)
    return groups


def _reach(doubt: Doubt, given: list[str], changes: list[_Change], fixed: int) -> tuple[int, int]:
    """The parts that a pick may change or depend on: the word, and what decides an article at or before it."""
    start, end = 2 * doubt.at - 1, 2 * doubt.at
    if not doubt.alternatives:
        return start, end
    for change in changes:
        if change.start < start <= change.end:
            start = change.start
    previous = start // 2  # the word before
    if previous > fixed and given[previous - 1] in _ARTICLES:
        start = 2 * previous - 1
    if doubt.at < len(given) and _ARTICLES.intersection(doubt.alternatives):
        end += 2
    return start, end


def _described(spot: _Spot, before: list[str], window: tuple[int, int]) -> dict[str, Any]:
    outcomes = {}
    for chosen in sorted(product(*spot.options()), key=lambda chosen: sum(map(bool, chosen[len(spot.changes) :]))):
        parts = _outcome(spot, chosen, before, window)
        if parts is not None:
            outcomes[",".join(map(str, chosen))] = parts
    doubts = []
    for doubt in spot.doubts:
        doubts.append({"at": doubt.at, "suspicion": round(doubt.suspicion, 3), "words": doubt.alternatives})
    edits = [{"start": change.start, "end": change.end} for change in spot.changes]
    return {"start": spot.start, "end": spot.end, "edits": edits, "doubts": doubts, "outcomes": [*outcomes.items()]}


def _outcome(spot: _Spot, chosen: tuple[int, ...], before: list[str], window: tuple[int, int]) -> list[str] | None:
    """The spot's parts after these choices, or None if they clash. Only the sentences in `window` are retyped."""
    first, last = window
    parts = before[first:last]
    origins = list(range(first // 2 + 1, last // 2 + 1))
    for change, taken in reversed(list(zip(spot.changes, chosen, strict=False))):  # from the right, so that places hold
        if taken:
            start, end = change.start - first, change.end - first
            parts[start:end] = change.parts
            origins[start // 2 : end // 2] = change.origins

    picks = []
    for doubt, number in zip(spot.doubts, chosen[len(spot.changes) :], strict=True):
        if number and doubt.at not in origins:  # an edit has deleted that word
            return None
        if number:
            picks.append(Edit(REPLACE, origins.index(doubt.at) + 1, doubt.alternatives[number - 1]))
    if picks:
        caption = "".join(parts)
        articles = text.article_edits(apply(text.words(caption), picks), [pick.at for pick in picks])
        parts = text.WORD.split(retype(caption, [picks, articles]))

    head, tail = before[first : spot.start], before[spot.end : last]
    stop = len(parts) - len(tail)
    if parts[: len(head)] != head or parts[stop:] != tail:  # the alternative is no plain word, and spills over
        return None
    return parts[len(head) : stop]
