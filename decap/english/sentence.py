"""A sentence's clauses and things, read from the letters of phrases.py, and cutting a run of its phrases out.

Here and in removals.py and lists.py, i, first and stop count phrases from 0, and `at` counts words from 1.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from decap.english.claims import unseen
from decap.english.forms import stem
from decap.english.phrases import PAIRS, is_open, kinds_of, phrases
from decap.english.text import FUNCTION_WORDS
from noise import DELETE, Edit


def verbs(stems: str) -> re.Pattern[str]:
    """A pattern for any form of these."""
    return re.compile(rf"(?:{'|'.join(stems.split())})\w?(?:e?s|ing|ed)?$")


POSTURES = verbs("sit stand rest lie lay ly")  # "there is a cup sitting" is no sentence
PLACINGS = verbs("plac position locat situat seen found visible arrang scatter perch mount set prop")
OWNERS = {"his", "her", "its", "their"}
DEFINITE = OWNERS | {"the", "this", "these", "those", "both"}
RELATIVES = {"who", "which", "that", "where"}
ONE_OF_SEVERAL = {"one", "some", "each", "both", "other", "others", "another"}
POINTING_BACK = DEFINITE - {"the"} | ONE_OF_SEVERAL | {"it", "it's", "they", "he", "she"}
_THE_REST = {"one", "another", "others", "the other", "the others"}
_NEVER_LAST = FUNCTION_WORDS - {"it", "them", "together", "outside", "up"} | {"closer", "taken", "complete", "ready"}
_NO_THINGS = {"other", "same", "left", "right", "top", "bottom", "front", "back", "end", "part"}
_NEW_CLAUSE = re.compile(r"(?:,?[cr]|,)(?=a?(?:pn,?)?[ns](?:pn)*a?v)")


class Change(NamedTuple):
    """Edits that belong together, at most one at a position."""

    edits: tuple[Edit, ...] = ()
    commas: tuple[tuple[int, bool], ...] = ()  # whether a comma is to stand before the word at each of these places

    @property
    def gone(self) -> list[int]:
        return [edit.at for edit in self.edits if edit.op == DELETE]

    def as_sure_as(self, confidence: float) -> "Change":
        return self._replace(edits=tuple(edit._replace(confidence=confidence) for edit in self.edits))


def deletion(places: range, comma: bool | None = None) -> Change:
    """These words go. The gap that is left is that before the first of them, so `comma` is about that one."""
    commas = () if comma is None or places.start == 1 else ((places.start, comma),)
    return Change(tuple(Edit(DELETE, at) for at in places), commas)


class Context(NamedTuple):
    """What a sentence's removals depend on in the rest of its caption."""

    is_first: bool
    following: Sequence[str]  # the words after this sentence, as far as a pronoun may reach
    repeated: Collection[str]  # the lemmas that are named more than once: to lose one mention is no loss
    aside: Collection[int]  # this sentence's words that claim nothing


class Sentence:
    def __init__(self, x: Sequence[str], pauses: Mapping[int, str], context: Context) -> None:
        self.x = x
        self.pauses = pauses
        self.context = context
        self.unseen = unseen(x)
        self.kinds = "".join(kinds_of(x, pauses))  # a letter for each word
        self.phrases = phrases(x, pauses)
        self.line = "".join(phrase.kind for phrase in self.phrases)  # and for each phrase
        self.joints = [joint.span() for joint in _NEW_CLAUSE.finditer(self.line) if self._ends_a_clause(joint)]

    # Words

    def word(self, at: int) -> str:
        return self.x[at - 1] if 0 < at <= len(self.x) else ""

    def kind(self, at: int) -> str:
        return self.kinds[at - 1] if 0 < at <= len(self.x) else ""

    def part_of(self, at: int) -> range | None:
        """The words of the noun's phrase that this word is in, without any "of" and what lies beyond it."""
        for kind, places in self.phrases:
            if kind == "n" and at in places and self.word(at) != "of":
                ofs = [place for place in places if self.word(place) == "of"]
                first = max((place + 1 for place in ofs if place < at), default=places.start)
                return range(first, min((place for place in ofs if place > at), default=places.stop))
        return None

    def names_a_thing(self, at: int) -> bool:
        """Whether it is the noun of its phrase, the first half of that noun, or its owner."""
        word, part = self.word(at), self.part_of(at)
        if not part or not is_open(word) or at in self.unseen or word in _NO_THINGS:
            return False
        is_half = at + 1 == part[-1] and (word, self.word(at + 1)) in PAIRS
        return at == part[-1] or is_half or stem(word) != word

    # Phrases

    def words(self, i: int) -> list[str]:
        return [self.word(at) for at in self.phrases[i].places] if 0 <= i < len(self.line) else []

    def first_word(self, i: int) -> str:
        return "".join(self.words(i)[:1])

    def last_word(self, i: int) -> str:
        return "".join(self.words(i)[-1:])

    def end_of(self, pattern: str, i: int, stop: int) -> int:
        """Past the phrases from i on that match. It is i if none does."""
        found = re.compile(pattern).match(self.line, i, stop)
        return found.end() if found else i

    # Clauses

    def _ends_a_clause(self, joint: re.Match[str]) -> bool:
        """Not the "and" of "a man wearing glasses and a tie sings", or of "..., while a dog and a cat sit"."""
        before = self.line[: joint.start()]
        has_a_verb = "v" in before or ("g" in before and joint[0] != "c")
        return has_a_verb and not re.search(r"[r,]n$", before)

    def clause_of(self, i: int) -> tuple[int, int]:
        first = max((end for _, end in self.joints if end <= i), default=0)
        return first, min((start for start, _ in self.joints if start > i), default=len(self.line))

    def clause_at(self, at: int) -> tuple[int, int]:
        return self.clause_of(sum(phrase.places.stop <= at for phrase in self.phrases))

    def is_a_subject(self, i: int) -> bool:
        """Or what "there is", or what "the image shows". An opening place may come first."""
        first, stop = self.clause_of(i)
        opens = re.fullmatch(r"(?:a|,|pn|po)*(sva?|nv|v)?", self.line[first:i])
        if not opens:
            return False
        if opens[1] == "nv":
            return self.phrases[i - 2].places[-1] in self.unseen
        return bool(opens[1]) or first == 0 or "v" in self.line[i:stop]

    # Cutting

    def cut(self, first: int, stop: int, mends: Sequence[Edit] = (), commas: Sequence[int] = ()) -> Change | None:
        """These phrases go, and so do the other `commas`. None if the rest would not read."""
        places = range(self.phrases[first].places.start, self.phrases[stop - 1].places.stop)
        if len(places) == len(self.x):
            if self.context.is_first or POINTING_BACK.intersection(self.context.following[:1]):
                return None
        elif "x" in self.line[max(0, first - 1) : stop + 1] or self._leaves_a_stump(first, stop):
            return None
        beside = [j for j in (first - 1, stop) if self.line[j : j + 1] == "," and j not in commas]
        cut = deletion(places, bool(beside) and places.stop <= len(self.x))
        gaps = {self.phrases[j].places.start: False for j in commas} | dict(cut.commas)
        return Change((*cut.edits, *(mend for mend in mends if mend.at not in places)), tuple(gaps.items()))

    def _leaves_a_stump(self, first: int, stop: int) -> bool:
        """Such as "it is positioned", or a half of "some near the sink, and others further away"."""
        said = [" ".join(self.words(i)) for i in range(len(self.line))]
        is_elliptic = ONE_OF_SEVERAL.intersection(said[:first][-3:]) or _THE_REST.intersection(said[stop:])
        ends_a_clause = self.line[stop : stop + 1] in ("", ",", "c", "r")
        return bool(is_elliptic) or (ends_a_clause and first > 0 and self._needs_more(first))

    def _needs_more(self, stop: int) -> bool:
        """Whether a clause can't end before this phrase."""
        before, last = self.line[:stop], self.last_word(stop - 1)
        if last in _NEVER_LAST:
            return True
        if before.endswith("n"):  # ..., with its tail [wagging]
            return bool(re.match(",pn[age]", self.line[stop - 3 :])) and self.first_word(stop - 1) in OWNERS
        lacks_a_place = PLACINGS.match(last) or (POSTURES.match(last) and before.endswith("ng"))
        return bool(lacks_a_place) or (before.endswith("va") and last.endswith("ly"))
