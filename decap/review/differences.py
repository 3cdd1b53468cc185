"""How a new caption differs from the original, as the edits that a reader sees.

A caption is handled as its *parts*: the words at the odd places, and the gaps between them at the even ones. So word
`at` is part 2 * at - 1. A new word's *origin* is the word of the original that it keeps or replaces, or else 0.
"""

from difflib import SequenceMatcher
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from decap.english import text
from decap.english.forms import plural
from noise import REPLACE, Edit, apply

ARTICLES = {"a", "an"}
_AGREEING = {"is", "are"}, {"was", "were"}, {"has", "have"}


class Piece(NamedTuple):
    """One replaced word, or all that differs between two words that have an origin."""

    start: int  # these parts of the original
    end: int
    parts: tuple[str, ...]  # become these
    origins: tuple[int, ...]  # of the words among them

    def places(self) -> range:
        """Of the original's words that it replaces or deletes."""
        return range(self.start // 2 + 1, self.end // 2 + 1)


class Tick(NamedTuple):
    """One edit as a reader sees it: a run of words, and the commas, articles and verbs that are mended for its sake."""

    run: list[Piece]
    mends: list[Piece]


def shared(x: list[str], y: list[str], replaced: bool = False) -> dict[int, int]:
    """The words that two captions share, as {place in x: place in y}, from 1. If asked, also swapped ones."""
    if x == y:
        return {at: at for at in range(1, len(x) + 1)}
    places: dict[int, int] = {}
    for tag, i, i_end, j, j_end in SequenceMatcher(None, x, y, autojunk=False).get_opcodes():
        if tag == "equal" or (replaced and i_end - i == j_end - j):
            places.update(zip(range(i + 1, i_end + 1), range(j + 1, j_end + 1), strict=True))
    return places


def moved(origins: list[int], edits: list[Edit]) -> list[int]:
    """The origins after a pass."""
    return apply(origins, [edit._replace(word=0) for edit in edits if edit.op != REPLACE])


def origins_of(original: str, caption: str, start: list[str], passes: list[list[Edit]]) -> list[int]:
    """Of each word of `caption`, which `passes` made from `start`."""
    given, new = text.words(original), text.words(caption)
    in_given = shared(start, given)  # they differ where control words were put into the caption
    origins = reduce(moved, passes, [in_given.get(at, 0) for at in range(1, len(start) + 1)])
    kept = [at for at in origins if at]
    if len(origins) == len(new) and kept == sorted(kept) and reduce(apply, passes, start) == new:
        return origins
    in_given = shared(new, given, replaced=True)  # the edits move words, or are not listed, as in a shard's results
    return [in_given.get(at, 0) for at in range(1, len(new) + 1)]


def pieces_of(before: list[str], after: list[str], origins: list[int], first: int = 0) -> list[Piece]:
    """`before` is the original's parts from the gap at `first` on."""
    anchors = [(2 * origin - 1 - first, 2 * at - 1) for at, origin in enumerate(origins, 1) if origin]
    found = []
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *anchors, (len(before), len(after))]):
        between = after[j + 1 : next_j]
        if before[i + 1 : next_i] != between:
            found.append(Piece(first + i + 1, first + next_i, tuple(between), (0,) * (len(between) // 2)))
        if before[next_i : next_i + 1] != after[next_j : next_j + 1]:
            found.append(Piece(first + next_i, first + next_i + 1, (after[next_j],), (origins[next_j // 2],)))
    return found


def texts(before: list[str], pieces: list[Piece]) -> list[tuple[int, int, str]]:
    """As (start, end, new text), with neighbours joined."""
    joined: list[tuple[int, int, str]] = []
    for piece in sorted(pieces):
        start, lead = piece.start, ""
        if joined and _adjoins(before, joined[-1][1], piece):
            start, end, lead = joined.pop()
            lead += "".join(before[end : piece.start])
        joined.append((start, piece.end, lead + "".join(piece.parts)))
    return joined


def _adjoins(before: list[str], end: int, piece: Piece) -> bool:
    return piece.start == end or (piece.start == end + 1 and before[end].isspace())


def ticks_of(before: list[str], pieces: list[Piece]) -> list[Tick]:
    """The pieces, grouped so that each group leaves English without the others."""
    runs = [piece for piece in pieces if not _may_mend(before, piece)]
    causes = {piece: _cause(before, piece, runs) for piece in pieces if piece not in runs}
    ticks: list[Tick] = []
    for piece in pieces:
        if causes.get(piece):
            continue
        goes_on = ticks and _adjoins(before, ticks[-1].run[-1].end, piece) and not _drops_a_phrase(before, piece)
        if not goes_on:
            ticks.append(Tick([], []))
        ticks[-1].run.append(piece)
        ticks[-1].mends.extend(mend for mend, cause in causes.items() if cause == piece)
    return ticks


def _old_and_new(before: list[str], piece: Piece) -> tuple[list[str], list[str]]:
    return text.words("".join(before[piece.start : piece.end])), text.words("".join(piece.parts))


def _drops_a_phrase(before: list[str], piece: Piece) -> bool:
    """Such as "with a hat", which needs nothing of the word before it."""
    old, new = _old_and_new(before, piece)
    return len(old) > 1 and not new and old[0] in text.FUNCTION_WORDS


def _may_mend(before: list[str], piece: Piece) -> bool:
    old, new = _old_and_new(before, piece)
    words = {*old, *new}
    if old == new or words in ({"and"}, {"or"}):
        return True
    if not len(old) == len(new) == 1:
        return False
    return words in (ARTICLES, *_AGREEING) or any(plural(word) in words - {word} for word in words)


def _cause(before: list[str], mend: Piece, runs: list[Piece]) -> Piece | None:
    """An article follows the word after it, and a comma, an "and" or a verb the nearest deletion in its sentence."""
    old, new = _old_and_new(before, mend)

    def between(run: Piece) -> list[str]:
        return before[min(run.end, mend.end) : max(run.start, mend.start)]

    if {*old, *new} == ARTICLES:
        following = next((run for run in runs if run.start >= mend.end), None)
        return following if following and not text.prose("".join(between(following)))[1] else None
    deletions = [run for run in runs if len(run.places()) > len(run.origins)]
    near = [run for run in deletions if len(text.sentences("".join(between(run)))) <= 1]
    return min(near or (runs if old == new else []), key=lambda run: len(between(run)), default=None)
