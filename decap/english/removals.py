"""Taking a thing out of a sentence: which words go with its noun, and what mends the rest. phrases.py has the letters.

A noun goes as a member of its list, or with its preposition, its verb or its whole clause. Where no rule is sure to
leave English, it can't go.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from decap.english.claims import unseen
from decap.english.forms import is_plural, plural
from decap.english.phrases import Phrase, nouns, pauses_of, phrases
from decap.english.text import FUNCTION_WORDS, typed_words
from decap.recipe.starts import Start
from noise import DELETE, INSERT, REPLACE, Edit

_NEEDS_NO_OBJECT = re.compile(
    r"(sit|stand|walk|run|sleep|fl[yi]|graz|play|rest|pos(e|ing)|smil|wait|jump|swim|ski|surf|park|eat|l(ie|ay|ying))"
)
_NEEDS_A_PLACE = re.compile(r"(sit|stand|rest|park|l(ie|ay|ying))")  # "there is a cup sitting" is no sentence
_OF_A_PLACE = re.compile(r"(placed|positioned|located|situated|seen|found|visible|arranged|scattered|perched|mounted)")
_HANGING = re.compile(rf"{_OF_A_PLACE.pattern}|sitting|standing|lying|laying|closer|taken|drawn")
_OPENS_A_LIST = "with", "of", "including", "as", "by"
_OWNERS = {"his", "her", "its", "their"}
_ONE_OF_SEVERAL = {"one", "some", "each", "both", "other", "others", "another"}
_POINTING_BACK = _OWNERS | _ONE_OF_SEVERAL | {"it", "they", "he", "she", "this", "these"}
_GUESSING = "possibly", "likely", "perhaps", "probably", "potentially", "presumably"
_SINGULAR_VERBS = dict(are="is", were="was", have="has")
_NEW_CLAUSE = re.compile(r"(?:,?[cr]|,)(?=a?(?:pn,?)?[ns](?:pn)*a?v)")


class Removal(NamedTuple):
    places: range  # the words that go, from 1
    mends: tuple[Edit, ...] = ()  # an "and" put in, or a verb made to agree
    commas: tuple[tuple[int, bool], ...] = ()  # whether a comma is to stand before the word at each of these places

    def edits(self, confidence: float = 1.0) -> list[Edit]:
        edits = [*(Edit(DELETE, at) for at in self.places), *self.mends]
        return [edit._replace(confidence=confidence) for edit in edits]


def with_commas(text: str, commas: Mapping[int, bool]) -> str:
    """The text with a comma, or with none, before the words at these places."""
    typed, gaps = typed_words(text)
    for at, wanted in commas.items():
        gaps[at - 1] = "," * wanted + (gaps[at - 1].replace(",", "") or " ")
    return "".join(gap + word for gap, word in zip(gaps, [*typed, ""], strict=True))


def removals_in(start: Start, span: range) -> dict[int, Removal]:
    """Those of one sentence that harm nothing else of its caption.

    No pinned word goes, but for a closing guess, such as "possibly waiting", when its whole sentence does.
    """
    part = start.part(span)
    if part.doubled:
        return {}
    _, gaps = typed_words(start.text)
    is_leaned_on = not span.start or _POINTING_BACK.intersection(start.words[span.stop : span.stop + 1])
    pauses = pauses_of(gaps[span.start + 1 : span.stop])
    guess = min((at for at in pauses if part.words[at - 1] in _GUESSING), default=len(span) + 1)
    may_go_whole = not is_leaned_on and all(at >= guess and at in part.aside for at in part.pinned - {0})

    def is_harmless(removal: Removal) -> bool:
        if len(removal.places) == len(span):
            return may_go_whole
        return part.pinned.isdisjoint([*removal.places, *(edit.at for edit in removal.mends)])

    return {at: removal for at, removal in removals(part.words, pauses).items() if is_harmless(removal)}


def removals(x: Sequence[str], pauses: Mapping[int, str]) -> dict[int, Removal]:
    """For each noun that can go, by its position. Some take the whole sentence with them."""
    parsed = _Parsed(x, phrases(x, pauses))
    heads = {at for at in nouns(x, pauses).values() if x[at - 1] not in FUNCTION_WORDS} - parsed.unseen
    found: dict[int, Removal] = {}
    for i, (kind, places) in enumerate(parsed.phrases):
        if kind == "n" and (removal := parsed.without(i)):
            found |= dict.fromkeys(heads.intersection(places), removal)
    return found


class _Parsed:
    """Here, i, first and stop count phrases."""

    def __init__(self, x: Sequence[str], found: list[Phrase]) -> None:
        self.x = x
        self.phrases = found
        self.line = "".join(phrase.kind for phrase in found)
        self.unseen = unseen(x)
        joints = [joint for joint in _NEW_CLAUSE.finditer(self.line) if re.search("[vg]", self.line[: joint.start()])]
        self.joints = [joint.span() for joint in joints if not self._is_in_a_subject(joint.start())]

    def _is_in_a_subject(self, i: int) -> bool:
        """Such as the "and" of "..., while a dog and a cat sit"."""
        return bool(re.search(r"[r,]n$", self.line[:i]))

    def _last_word(self, i: int) -> str:
        return self.x[self.phrases[i].places[-1] - 1]

    def _is_unseen(self, i: int) -> bool:
        return self.phrases[i].places[-1] in self.unseen

    def _end_of(self, pattern: str, i: int, stop: int) -> int:
        found = re.compile(pattern).match(self.line, i, stop)
        return found.end() if found else i

    def _is_in_doubt(self, i: int) -> bool:
        """As are two nouns in a row, "to keep people away", "for the bus to pass" and "a scene of a cat"."""
        places = self.phrases[i].places
        x = ["", *self.x, "", ""]
        is_a_verb = x[places.start - 1] == "to" and x[places.start] not in FUNCTION_WORDS
        has_a_verb = x[places.stop] == "to" and x[places.stop + 1] not in FUNCTION_WORDS
        is_the_scene = any(x[at] == "of" and x[at - 1] in ("scene", "image", "photo", "view") for at in places)
        return "nn" in self.line[max(0, i - 1) : i + 2] or is_a_verb or has_a_verb or is_the_scene

    def without(self, i: int) -> Removal | None:
        first = max((end for _, end in self.joints if end <= i), default=0)
        stop = min((start for start, _ in self.joints if start > i), default=len(self.line))
        before = self.line[first:i]
        if self._is_in_doubt(i):
            return None
        members = self._list_around(i, first, stop)
        if len(members) > 1 and not (self._joins_more_than_nouns(members, stop) and i < members[-1]):
            return self._without_member(i, members, stop)

        opens = re.fullmatch(r"(?:a|,|pn|po)*(sva?|nv|v)?", before)
        if opens and (opens[1] != "nv" or self._is_unseen(i - 2)):  # the subject, or what "the image shows"
            return self._without_clause(first, stop)
        if before == "p":  # on the table, a cat sits
            return self._cut(first, i + 2) if self.line[i + 1 : i + 2] == "," and not first else None

        has_verb = re.search("[vge]", before)
        end = self._end_of(r",?rv[^,]*|[ge][^,c]*|a?(?:po|p$|a)" if has_verb else r"po$|a$", i + 1, stop)
        if not before.endswith("p"):
            return self._without_verb(i, end, first, stop)
        if self._last_word(i - 1) == "with" and self._says_more(i, before):
            end = self._end_of("[^,]*", i, stop)
        if not re.search("[vge]p$", before):
            return self._cut(i - 1 - before.endswith(",p"), end) if re.search("[noa],?p$", before) else None
        verb = self._last_word(i - 2)
        has_another_place = self.line[end:stop].startswith("pn") and _OF_A_PLACE.match(verb)
        is_placed = self.line[end:stop].startswith("p") or not _NEEDS_A_PLACE.match(verb)
        if (_NEEDS_NO_OBJECT.match(verb) and is_placed) or has_another_place:
            return self._cut(i - 1, end)
        return self._without_verb(i, end, first, stop)

    def _says_more(self, i: int, before: str) -> bool:
        """Whether what follows "with" and its noun belongs to them: "with a cat on her lap"."""
        is_owned = self.line[i + 1 : i + 3] == "pn" and self.x[self.phrases[i + 2].places.start - 1] in _OWNERS
        return before.endswith(",p") or is_owned

    def _without_verb(self, i: int, end: int, first: int, stop: int) -> Removal | None:
        """The noun is an object, and its verb can't do without it."""
        verb = re.search(r"(,?[cr]?)(a?(?:va?[ge]?|[ge])p?)$", self.line[first:i])
        if not verb:
            return None
        link, is_tensed = verb[1], "v" in verb[2]
        start = first + verb.start()
        if link:
            end = self._end_of(r"[^,c]*" if is_tensed else "", end, stop)
            return self._cut(start, end + (link[0] == "," and self.line[end : end + 2] == ",v"))
        if not is_tensed:
            return self._cut(start, self._end_of(r"c(?=[ge])", end, stop))
        return self._without_clause(first, stop) if re.fullmatch(r"a?(?:p[no])?", self.line[end:stop]) else None

    def _without_clause(self, first: int, stop: int) -> Removal | None:
        if stop < len(self.line) and self.phrases[stop].kind == "," and self._last_word(stop + 1) in ("who", "which"):
            return None
        if first:
            return self._cut(next(start for start, end in self.joints if end == first), stop)
        following = self.joints[0][1] if self.joints else stop
        removal = self._cut(0, following)
        opening = self.x[removal.places[-1] :][:2] if removal else []
        return None if _POINTING_BACK.intersection(opening) else removal

    def _list_around(self, i: int, first: int, stop: int) -> list[int]:
        first = self._end_of(r"a?,?pn,", first, stop)  # the comma after an opening place makes no list
        for found in re.compile(r"(?:n,)*n,?cn(?:cn)*").finditer(self.line, first, stop):
            members = [j for j in range(*found.span()) if self.line[j] == "n"]
            if i in members:
                return members
        return [i]

    def _joins_more_than_nouns(self, members: list[int], stop: int) -> bool:
        """As in "a cat on a bed and a dog on the floor"."""
        first, last = members[0], members[-1]
        is_placed = self.line[:first].endswith("p") and self._last_word(first - 1) not in _OPENS_A_LIST
        is_set_off = len(members) == 2 and self.line[first + 1] == ","
        return (is_placed and self.line[last + 1 : stop].startswith(tuple("pge"))) or is_set_off

    def _without_member(self, i: int, members: list[int], stop: int) -> Removal | None:
        place = members.index(i)
        left = [j for j in members if j != i]
        mends = self._agreement(members, left)
        commas = [j for j in range(members[0], members[-1]) if self.line[j] == ","] if len(left) == 2 else []
        if place == 0:
            removal = self._cut(i, members[1], mends, commas)
            return removal and self._sparing_the_article(removal, members[1])
        if i != members[-1]:
            return self._cut(members[place - 1] + 1, i + 1, mends, commas)

        end = self._end_of("[^,]*", i, stop) if self._joins_more_than_nouns(members, stop) else i + 1
        if len(left) > 1 and self.line[left[-1] - 1] == ",":
            mends.append(Edit(INSERT, self.phrases[left[-1]].places[0] - 1, "and"))
            commas += [left[-1] - 1] * (self.line[i - 2] != ",")  # a list keeps its way with the last comma
        return self._cut(left[-1] + 1, end, mends, commas)

    def _sparing_the_article(self, removal: Removal, following: int) -> Removal:
        """ "A knife and fork" leaves "a fork"."""
        opens = self.x[removal.places[0] - 1]
        next_opens = self.x[self.phrases[following].places[0] - 1]
        is_shared = opens == "the" or (opens in ("a", "an") and not is_plural(self._last_word(following)))
        if is_shared and next_opens not in ("a", "an", "the", "some", "his", "her", "their", "its", "two"):
            return removal._replace(places=removal.places[1:])
        return removal

    def _agreement(self, members: list[int], left: list[int]) -> list[Edit]:
        """The verb's new form, where the list is its subject."""
        is_several = any(is_plural(self.x[at - 1]) for at in self.phrases[left[0]].places)
        if self.line[: members[0]].endswith("sv") and self._last_word(members[0] - 2) == "there":
            at = self.phrases[members[0] - 1].places[0]
            word = "are" if is_several else "is"
            return [Edit(REPLACE, at, word)] if self.x[at - 1] in ("is", "are") and self.x[at - 1] != word else []
        verb = re.compile(r"(?:pn)*a?v").match(self.line, members[-1] + 1)
        if not verb or len(left) > 1 or is_several or self.line[: members[0]].endswith(tuple("pvge")):
            return []
        at = self.phrases[verb.end() - 1].places[0]
        word = self.x[at - 1]
        if word == "can" or (word.endswith("s") and not word.endswith("ss")):
            return []
        return [Edit(REPLACE, at, _SINGULAR_VERBS.get(word) or plural(word))]

    def _leaves_a_stump(self, places: range, stop: int) -> bool:
        """Such as "it is positioned", or a half of "some near the sink, and others further away"."""
        before, after = self.x[: places.start - 1], self.x[places.stop - 1 :]
        is_elliptic = _ONE_OF_SEVERAL.intersection(before[-3:]) or {"one", "others", "another"}.intersection(after)
        ends_a_clause = bool(before) and self.line[stop : stop + 1] in ("", ",", "c", "r")
        hangs = ends_a_clause and (before[-1] in FUNCTION_WORDS - {"it", "them"} or _HANGING.fullmatch(before[-1]))
        return bool(is_elliptic or hangs)

    def _cut(self, first: int, stop: int, mends: Sequence[Edit] = (), commas: Sequence[int] = ()) -> Removal | None:
        """These phrases go, and so do the other `commas`."""
        places = range(self.phrases[first].places.start, self.phrases[stop - 1].places.stop)
        is_whole = len(places) == len(self.x)
        if "x" in self.line[max(0, first - 1) : stop + 1] and not is_whole:
            return None
        if not is_whole and self._leaves_a_stump(places, stop):
            return None
        gaps = {self.phrases[j].places.start: False for j in commas}
        if places.start > 1:  # the gap that is left is that before the first word to go
            beside = [j for j in (first - 1, stop) if self.line[j : j + 1] == "," and j not in commas]
            gaps[places.start] = bool(beside) and places.stop <= len(self.x)
        return Removal(places, tuple(mends), tuple(gaps.items()))
