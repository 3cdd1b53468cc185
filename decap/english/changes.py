"""From one wrong word to all the edits that it takes. They are the method's own edits, so a trace of them replays.

    change = taken_out(start, at)  # or replaced(start, at, word), or that of a slip in slips(start)
    typed(start, merged([change, another]))

Positions count the words of the whole caption, from 1. No change touches a pinned word, but see `_may_go`.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Protocol

from decap.english.claims import denies, marks
from decap.english.forms import agreeing, is_plural, lemma, plural, stem, with_apostrophes
from decap.english.garbled import cut_off, loops
from decap.english.phrases import COMPOUNDS, PAIRS, is_open, nouns, pauses_of
from decap.english.removals import without
from decap.english.retyping import retype
from decap.english.sentence import DEFINITE, Change, Context, Sentence
from decap.english.text import article_edits, prose, sentences, typed_words, words
from decap.english.traces import with_articles_mended
from noise import DELETE, INSERT, REPLACE, Edit, Trace, apply

_MOST_MENTIONS = 10  # a thing that is named more often is what the caption is about
_REACH = 30  # words, from a thing to a pronoun that stands for it
_IN_FULL = {short: pair for pair, short in COMPOUNDS.items() if short}
_IN_FULL |= {plural(short): (first, plural(last)) for short, (first, last) in _IN_FULL.items()}


class Caption(Protocol):
    """A `Start` is one."""

    text: str
    words: list[str]
    pinned: set[int]
    held: set[int]
    aside: set[int]


class Slip(NamedTuple):
    places: list[int]  # the words to doubt
    change: Change  # deletes them


def taken_out(start: Caption, at: int) -> Change | None:
    """The thing at this word goes wherever the caption names it, and an adjective goes alone. None if it can't."""
    parsed = _parsed(start.text)
    if at not in parsed.homes or at in start.pinned:
        return None
    if parsed.is_a_thing(at) and len(parsed.named.get(lemma(start.words[at - 1]), [])) > _MOST_MENTIONS:
        return None
    change = Change()
    mentions = [mention for mention in parsed.mentions(at) if mention not in start.aside]
    removals = {mention: _removal(start, parsed, mention) for mention in mentions}
    for removal in sorted(filter(None, removals.values()), key=lambda removal: -len(removal.gone)):
        change = _joined(parsed, change, removal) or change
    gone = set(change.gone)
    return change if gone.issuperset(mentions) and not parsed.loses_a_topic(gone, mentions) else None


def replaced(start: Caption, at: int, word: str) -> Change | None:
    """`word` takes this one's place and form, also where the caption refers to it as "the ...".

    None if that leaves nonsense, such as "a cat is behind the cat", or gives the background another thing's look.
    """
    parsed = _parsed(start.text)
    if at not in parsed.homes or at in start.pinned or words(word) != [word]:
        return None
    x = with_apostrophes(start.text)
    if agreeing(word, x, at) == start.words[at - 1]:
        return None
    change = Change()
    for mention in parsed.mentions(at):
        refers_back = parsed.is_definite(max(mention, at)) and mention not in start.pinned
        if mention == at or refers_back:
            if parsed.clashes(word, mention):
                return None
            edits = _replacement(start, mention, agreeing(word, x, mention))
            change = _joined(parsed, change, Change(tuple(edits))) or change
    return change


def thing_at(start: Caption, at: int) -> str | None:
    """What a noun says is there, as one would ask of it: "an owl", "a hot dog", "any cats". None for other words."""
    parsed = _parsed(start.text)
    if at not in parsed.homes:
        return None
    sentence, _, own = parsed.homes[at]
    if nouns(sentence.x, sentence.pauses).get(own) != own:
        return None
    x = ["", *map(stem, start.words)]
    name = x[at - 1 : at + 1] if (x[at - 1], lemma(x[at])) in PAIRS else [x[at]]
    name.insert(0, "any" if is_plural(x[at]) else "a")
    return " ".join(apply(name, article_edits(name, [1])))


def slips(start: Caption) -> list[Slip]:
    """What is wrong whatever the photo: loops, repeated sentences, doubled words, and an end that is cut off."""
    plain, places = prose(start.text)
    found = []
    taken: set[int] = set()
    for own in *loops(plain), *cut_off(plain):
        change = _moved(own, places)
        is_a_sentence = change.gone[0] in _parsed(start.text).whole  # which may take a name along
        fixed = start.pinned - (start.held if is_a_sentence else start.aside) | marks(start.text).labels | taken
        if fixed.isdisjoint(change.gone) and not _spans_markup(start, change.gone):
            found.append(Slip(change.gone, change))
            taken.update(change.gone)
    return found


def merged(start: Caption, changes: Iterable[Change]) -> Change:
    """As one pass. Give the surest first: a change that clashes with an earlier one is left out, whole."""
    whole = Change()
    for change in changes:
        whole = _joined(_parsed(start.text), whole, change) or whole
    return whole


def passes(start: Caption, change: Change) -> Trace:
    """Its edits, and a second pass where "a" or "an" needs mending."""
    edits = sorted(change.edits, key=lambda edit: edit.at)
    return with_articles_mended(start.words, [edits], start.pinned, 2, marks(start.text).markup) if edits else []


def typed(start: Caption, change: Change) -> str:
    """The caption with the change, in its own capitals, punctuation and markup."""
    return retype(start.text, passes(start, change), dict(change.commas))


# The caption's sentences


class _Home(NamedTuple):
    """Of a word."""

    sentence: Sentence
    places: list[int]  # of that sentence's words, in the caption
    at: int  # in the sentence


class _Parsed:
    """A caption's sentences, without their markup."""

    def __init__(self, text: str) -> None:
        plain, places = prose(text)
        x = words(plain)
        _, gaps = typed_words(plain)
        aside = marks(text).aside
        repeated = {word for word, count in Counter(map(lemma, x)).items() if count > 1}
        self.homes: dict[int, _Home] = {}
        self.named: dict[str, list[int]] = {}  # where each lemma stands
        self.whole = {places[span.start]: len(span) for span in sentences(plain, cut=False)}  # by first word, lengths

        for span in sentences(plain):
            own_places = places[span.start : span.stop]
            own_aside = {own for own, at in enumerate(own_places, 1) if at in aside}
            context = Context(span.start == 0, x[span.stop : span.stop + _REACH], repeated, own_aside)
            sentence = Sentence(x[span.start : span.stop], pauses_of(gaps[span.start + 1 : span.stop]), context)
            for own, at in enumerate(own_places, 1):
                self.homes[at] = _Home(sentence, own_places, own)
                self.named.setdefault(lemma(sentence.word(own)), []).append(at)

    def is_a_thing(self, at: int) -> bool:
        sentence, _, own = self.homes[at]
        return sentence.names_a_thing(own)

    def _phrase(self, at: int) -> list[str]:
        """The words of its phrase before it."""
        sentence, _, own = self.homes[at]
        part = sentence.part_of(own)
        return [sentence.word(place) for place in range(part.start, own)] if part else []

    def is_definite(self, at: int) -> bool:
        return not DEFINITE.isdisjoint(self._phrase(at))

    def mentions(self, at: int) -> list[int]:
        """Where the caption names this thing, here first. "A red car" and "a blue car" are two things."""
        if not self.is_a_thing(at):
            return [at]
        sentence, _, own = self.homes[at]
        looks = set(filter(is_open, self._phrase(at)))
        found = [at]
        for other in self.named[lemma(sentence.word(own))]:
            other_looks = set(filter(is_open, self._phrase(other)))
            refers_back = self.is_definite(max(at, other)) and not self.is_definite(min(at, other))
            is_another = looks and other_looks and looks.isdisjoint(other_looks) and not refers_back
            if other != at and self.is_a_thing(other) and not is_another:
                found.append(other)
        return found

    def loses_a_topic(self, gone: set[int], mentions: list[int]) -> bool:
        """Whether another thing, which the caption names more than once, would be gone too."""
        beside = {mention + step for mention in mentions for step in (-1, 0, 1)}
        named = {lemma(self.homes[at].sentence.word(self.homes[at].at)) for at in gone - beside if self.is_a_thing(at)}
        return any(len(self.named[word]) > 1 and gone.issuperset(self.named[word]) for word in named)

    def clashes(self, word: str, at: int) -> bool:
        """Whether the word, put here, would stand twice in a row, or name a thing twice in one clause."""
        sentence, places, own = self.homes[at]
        others = [other for other in self.named.get(lemma(word), []) if other != at]
        if at - 1 in others or at + 1 in others:
            return True
        if not self.is_a_thing(at):
            return bool(others) and nouns(sentence.x, sentence.pauses).get(own) in sentence.unseen
        beside = [self.homes[other].at for other in others if other in places and self.is_a_thing(other)]
        return sentence.clause_at(own) in map(sentence.clause_at, beside)


_parsed = lru_cache(maxsize=256)(_Parsed)


def _moved(change: Change, places: list[int]) -> Change:
    """From the positions of a part to those of the whole."""
    edits = tuple(edit._replace(at=places[edit.at - 1]) for edit in change.edits)
    return Change(edits, tuple((places[at - 1], wanted) for at, wanted in change.commas))


def _joined(parsed: _Parsed, first: Change, second: Change) -> Change | None:
    """Both, or None if they clash. Deletions that are each right may be wrong together, so they must lie apart."""
    gone, going = set(first.gone), set(second.gone)
    edits = {edit.at: edit for edit in first.edits}
    if going and going <= gone:
        return first
    if any(edit.at in edits and edits[edit.at][:3] != edit[:3] for edit in second.edits):
        return None
    if _cuts(parsed, gone) & _cuts(parsed, going):
        return None
    edits = {edit.at: edit for edit in second.edits} | edits
    return Change(tuple(edits.values()), first.commas + second.commas)


def _cuts(parsed: _Parsed, gone: set[int]) -> set[int]:
    """The sentences that lose more than a lone word."""
    return {parsed.homes[at].places[0] for at in gone if at + 1 in gone and at in parsed.homes}


# One mention


def _removal(start: Caption, parsed: _Parsed, at: int) -> Change | None:
    sentence, places, own = parsed.homes[at]
    change = without(sentence, own) if parsed.whole.get(places[0]) == len(sentence.x) else None
    if change is None:
        return None
    change = _moved(change, places)
    return change if _may_go(start, change, parsed.homes[at]) else None


def _may_go(start: Caption, change: Change, home: _Home) -> bool:
    """No pinned word goes, but for a closing guess, such as ", possibly waiting", when its whole sentence does."""
    sentence, places, _ = home
    found = marks(start.text)
    splits_markup = any(edit.op == INSERT and edit.at + 1 in found.markup for edit in change.edits)
    if splits_markup or _spans_markup(start, change.gone):
        return False
    touched = start.pinned.intersection(edit.at for edit in change.edits)
    if touched and len(change.gone) == len(places) and sentence.pauses:
        closing = start.aside.intersection(places[min(sentence.pauses) - 1 :]) - found.labels
        return touched <= closing and not denies(" ".join(sentence.x))
    return not touched


def _spans_markup(start: Caption, gone: list[int]) -> bool:
    """Whether tags would be left with nothing between them, or in the place of a phrase."""
    markup = marks(start.text).markup
    ends = min(gone) - 1, max(gone) + 1
    return markup.issuperset(ends) or not markup.isdisjoint(range(ends[0] + 1, ends[1]))


def _replacement(start: Caption, at: int, new: str) -> list[Edit]:
    """With the other half of a compound that goes, or of one that comes."""
    x = ["", *start.words, ""]
    edit = Edit(REPLACE, at, new)
    if (x[at], stem(x[at + 1])) in PAIRS and at + 1 not in start.pinned and new in _IN_FULL:
        return [Edit(REPLACE, at + i, half) for i, half in enumerate(_IN_FULL[new]) if half != x[at + i]]
    if at - 1 in start.pinned or (x[at - 1], new) in PAIRS:
        return [edit]
    was_two = (x[at - 1], stem(x[at])) in PAIRS
    if new in _IN_FULL and x[at - 1] not in _IN_FULL[new] and x[at + 1] not in _IN_FULL[new]:
        first, last = _IN_FULL[new]
        return [Edit(REPLACE if was_two else INSERT, at - 1, first), edit._replace(word=last)]
    return [Edit(DELETE, at - 1), edit] if was_two else [edit]
