"""What a user can make of a caption without typing: take edits, pick other words for doubted ones, or take those out.

The page knows no grammar, so it is given a *patch* for each choice, and one for each set of choices that touch, as two
do that share an article or a comma. Patches that don't touch add up. choices.js describes what the page gets.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from decap.english import changes, text
from decap.english.forms import lemma
from decap.english.removals import Change
from decap.english.retyping import retype
from decap.english.starts import Start, from_caption
from decap.files.records import Record
from decap.result import MISMATCH, Doubt, Result
from decap.review import differences
from decap.review.differences import ARTICLES, Piece, Tick
from noise import INSERT, REPLACE, Edit

_MOST_SETS = 200  # of choices that touch, in one caption. Past that, one choice gives way to the other.


@dataclass(frozen=True)
class _Choice:
    """Either an edit of the model's, with its `pieces`; or `word` in place of the word `at`, where "" takes it out."""

    pieces: tuple[Piece, ...] = ()
    sure: bool = False
    at: int = 0
    word: str = ""


class _Patch(NamedTuple):
    choices: frozenset[int]  # their numbers
    start: int  # the parts of the original that it changes, or depends on
    end: int
    pieces: list[Piece]

    def touches(self, other: "_Patch") -> bool:
        return self.start <= other.end and other.start <= self.end

    def gone(self) -> set[int]:
        return {at for piece in self.pieces for at in piece.places() if at not in piece.origins}

    def places(self) -> set[int]:
        return {at for piece in self.pieces for at in piece.places()}


def offers(original: str, result: Result, fixed: int = 0) -> dict[str, Any]:
    """A row's `edits`, `doubts` and `patches`. The first `fixed` words are a prefix, and have none."""
    menu = _Menu(original, fixed)
    sure = menu.pieces_to(result.caption, result.start, result.edits)
    unsure = []
    if result.proposal and result.status != MISMATCH:
        unsure = [piece for piece in menu.pieces_to(result.proposal, result.start, result.offered) if piece not in sure]
    edits = []
    for pieces, is_sure in (sure, True), (unsure, False):
        edits += [menu.edit(tick, is_sure) for tick in differences.ticks_of(menu.before, pieces)]

    in_given = differences.shared(result.start, menu.words)
    doubts = []
    for doubt in result.main_doubts():
        if in_given.get(doubt.at, 0) > fixed:
            doubts.append(menu.doubt(replace(doubt, at=in_given[doubt.at])))

    patches = []
    for patch in [*menu.singles, *menu.sets()]:
        texts = differences.texts(menu.before, patch.pieces)
        patches.append({"choices": sorted(patch.choices), "start": patch.start, "end": patch.end, "pieces": texts})
    return {"edits": [edit for edit in edits if edit], "doubts": doubts, "patches": patches}


class _Menu:
    """The choices of one caption, by number, each with its own patch."""

    def __init__(self, original: str, fixed: int) -> None:
        self.original = original
        self.fixed = fixed
        self.before = text.WORD.split(original)
        self.words = text.words(original)
        self.sentences = text.sentences(original)
        self.choices: list[_Choice] = []
        self.singles: list[_Patch] = []

    def pieces_to(self, caption: str, start: list[str], passes: list[list[Edit]]) -> list[Piece]:
        if caption == self.original:
            return []
        origins = differences.origins_of(self.original, caption, start, passes)
        return differences.pieces_of(self.before, text.WORD.split(caption), origins)

    def edit(self, tick: Tick, sure: bool) -> dict[str, Any] | None:
        number = self._add(_Choice(tuple(sorted([*tick.run, *tick.mends])), sure))
        if number is None:
            return None
        [(start, end, added)] = differences.texts(self.before, tick.run)
        gone = "".join(self.before[start:end])
        return {"choice": number, "sure": sure, "start": start, "end": end, "gone": gone, "added": added}

    def doubt(self, doubt: Doubt) -> dict[str, Any]:
        words = [[word, self._at_each_mention(doubt.at, word)] for word in doubt.alternatives]
        out = self._at_each_mention(doubt.at, "")
        return {"at": doubt.at, "suspicion": round(doubt.suspicion, 3), "words": words, "out": out}

    def _at_each_mention(self, at: int, word: str) -> list[int]:
        """A choice for each sentence that names this thing, so that those between stay free. Empty if one fails."""
        change = _change(self.original, at, word)
        if change is None:
            return []
        places = [edit.at for edit in change.edits if edit.op != INSERT]
        mentions = [place for place in places if lemma(self.words[place - 1]) == lemma(self.words[at - 1])]
        by_sentence = {_sentence_of(self.sentences, place): place for place in [*mentions, at]}
        numbers = [self._add(_Choice(at=place, word=word)) for place in by_sentence.values()]
        return [] if None in numbers else [number for number in numbers if number is not None]

    def _add(self, choice: _Choice) -> int | None:
        """Its number, which is an earlier choice's if that does the same. None if it can't be made."""
        pieces = self._outcome([choice])
        if not pieces:
            return None
        for number, single in enumerate(self.singles):
            if single.pieces == pieces:
                return number
        self.singles.append(_Patch(frozenset([len(self.choices)]), *_reach(pieces), pieces))
        self.choices.append(choice)
        return len(self.choices) - 1

    def sets(self) -> Iterator[_Patch]:
        """The patches of choices that touch, the smallest sets first."""
        tried: set[frozenset[int]] = set()
        waiting = list(self.singles)
        for patch in waiting:
            for number, single in enumerate(self.singles):
                numbers = patch.choices | {number}
                if not patch.touches(single) or numbers in tried or any(self._clash(number, n) for n in patch.choices):
                    continue
                if len(tried) == _MOST_SETS:
                    return
                tried.add(numbers)
                pieces = self._outcome([self.choices[n] for n in sorted(numbers)])
                if pieces:
                    start, end = _reach(pieces)
                    start, end = min(start, patch.start, single.start), max(end, patch.end, single.end)
                    waiting.append(_Patch(numbers, start, end, pieces))
                    yield waiting[-1]

    def _clash(self, i: int, j: int) -> bool:
        """Whether two choices are about the same word, or one deletes the other's."""
        i, j = sorted([i, j])  # edits come first
        one, other = self.choices[i], self.choices[j]
        if one.pieces and other.pieces:
            return any(a.start < b.end and b.start < a.end for a in one.pieces for b in other.pieces)
        if one.at == other.at or one.at in self.singles[j].gone() or other.at in self.singles[i].gone():
            return True
        return bool(one.pieces and self.singles[i].places() & self.singles[j].gone())

    def _window(self, chosen: list[_Choice]) -> tuple[int, int]:
        """The parts to retype: the sentences of these choices. Whether a thing can go depends on all the others too."""
        ends = [2 * choice.at - 1 for choice in chosen if choice.at]
        ends += [end for choice in chosen for piece in choice.pieces for end in (piece.start, piece.end - 1)]
        near = [span for span in self.sentences if 2 * span.start <= max(ends) and min(ends) <= 2 * span.stop]
        if not near or any(choice.at and not choice.word for choice in chosen):
            near = [range(len(self.words))]
        return min(2 * max(self.fixed, near[0].start), min(ends) - min(ends) % 2), 2 * near[-1].stop + 1

    def _outcome(self, chosen: list[_Choice]) -> list[Piece] | None:
        """What these choices change together, or None if one of them can't be made after the others."""
        pieces = sorted(piece for choice in chosen for piece in choice.pieces)
        if all(choice.sure for choice in chosen):  # so that all of them give the suggestion, letter for letter
            return pieces

        first, last = self._window(chosen)
        parts = self.before[first:last]
        origins = list(range(first // 2 + 1, last // 2 + 1))
        for piece in reversed(pieces):  # from the right, so that places hold
            start, end = piece.start - first, piece.end - first
            parts[start:end] = piece.parts
            origins[start // 2 : end // 2] = piece.origins
        caption = "".join(parts)

        for choice in sorted(chosen, key=lambda choice: (not choice.word, -choice.at)):  # words are taken out last
            if not choice.at:
                continue
            at = origins.index(choice.at) + 1 if choice.at in origins else 0
            change = _change(caption, at, choice.word) if at else None
            if change is None:
                return None
            change = _within(change, _sentence_of(text.sentences(caption), at))
            caption, origins = changes.typed(_start(caption), change), differences.moved(origins, list(change.edits))

        after = text.WORD.split(_with_articles(caption, origins, self.words))
        return differences.pieces_of(self.before[first:last], after, origins, first)


def _reach(pieces: list[Piece]) -> tuple[int, int]:
    """A new article depends on the word after it."""
    last = pieces[-1]
    return pieces[0].start, last.end + ("".join(last.parts).lower() in ARTICLES)


def _with_articles(caption: str, origins: list[int], given: list[str]) -> str:
    """With "a" and "an" mended where a word is new, or has a new neighbour."""
    plain, places = text.prose(caption)
    x = text.words(plain)
    changed = []
    for number, (word, at) in enumerate(zip(x, places, strict=True), 1):
        origin = origins[at - 1]
        has_moved_up = at > 1 and origin != origins[at - 2] + 1
        if not origin or has_moved_up or word != given[origin - 1]:
            changed.append(number)
    mends = [mend._replace(at=places[mend.at - 1]) for mend in text.article_edits(x, changed)]
    return retype(caption, [mends]) if mends else caption


@lru_cache(maxsize=64)
def _start(caption: str) -> Start:
    return from_caption(Record("", given=caption))


def _change(caption: str, at: int, word: str) -> Change | None:
    """A person may pick a word that the rules would not put in automatically."""
    if not word:
        return changes.taken_out(_start(caption), at)
    if not text.WORD.fullmatch(word):
        return None
    return changes.replaced(_start(caption), at, word) or Change((Edit(REPLACE, at, word),))


def _sentence_of(sentences: list[range], at: int) -> range:
    return next(span for span in sentences if at - 1 in span)


def _within(change: Change, span: range) -> Change:
    edits = [edit for edit in change.edits if edit.at - 1 in span or (edit.op == INSERT and edit.at == span.start)]
    return Change(tuple(edits), tuple((at, wanted) for at, wanted in change.commas if at - 1 in span))
