"""A caption as sampling starts from it: its words, the control words (paper, section 4.4), and what must stay."""

from dataclasses import dataclass, field
from typing import Protocol

from data import MAX_WORDS, slots_of
from decap.cli import InputError
from decap.english.claims import marks
from decap.english.forms import with_apostrophes
from decap.english.retyping import retype
from decap.english.text import doubled, prose, sentences, words
from decap.english.traces import with_articles_mended, with_forms_kept, without_intrusions
from decap.result import CHANGED, KEPT, Result
from noise import INSERT, Edit, Trace

MAX_CAPTION = 2000  # words, in all its sentences
MAX_CHARACTERS = 50_000


class Row(Protocol):
    """What is asked for one photo. A records.Record is one."""

    image_id: int | str
    given: str  # the caption to edit, or none
    control: tuple[str, ...]


@dataclass
class Start:
    text: str  # as typed
    words: list[str]
    pinned: set[int] = field(default_factory=set)  # positions, from 1
    doubled: set[int] = field(default_factory=set)  # of words that were typed twice in a row
    held: set[int] = field(default_factory=set)  # of those that are pinned for what they are: see claims.py
    aside: set[int] = field(default_factory=set)  # of those among them that claim nothing

    def part(self, span: range) -> "Start":
        """The words at these indices, as a caption of their own. No word may be put in front of a later part."""
        x = self.words[span.start : span.stop]

        def within(positions: set[int]) -> set[int]:
            return {at - span.start for at in positions if at - 1 in span}

        pinned = within(self.pinned) | {0} if span.start else within(self.pinned)
        return Start(" ".join(x), x, pinned, within(self.doubled), within(self.held), within(self.aside))

    def result(self, trace: Trace, given: str, mend_within: int | None = None) -> Result:
        """The edits, put back into the text as it was typed. "A" and "an" are mended within so many passes, if any."""
        if self.held:
            trace = without_intrusions(len(self.words), trace, self.held)
        if given:
            trace = with_forms_kept(with_apostrophes(self.text), trace)
        if mend_within:
            trace = with_articles_mended(self.words, trace, self.pinned, mend_within, marks(self.text).markup)
        caption = retype(self.text, trace)
        return Result(self.words, trace, caption, status=KEPT if caption == given else CHANGED)

    def without_markup(self) -> tuple["Start", list[int]]:
        """What a model should read, and the position here of each of its words."""
        plain, places = prose(self.text)

        def within(positions: set[int]) -> set[int]:
            return {own for own, at in enumerate(places, 1) if at in positions}

        x = [self.words[at - 1] for at in places]
        return Start(plain, x, within(self.pinned), within(self.doubled), within(self.held), within(self.aside)), places


def controls(row: Row) -> list[tuple[int, str]]:
    """The row's control words as (slot, word), with 0 for any slot. Refuses a row that the model can't take."""
    if len(row.given) > MAX_CHARACTERS:
        raise InputError(f"{row.image_id}: the caption is over the limit of {MAX_CHARACTERS} characters")
    if len(words(row.given)) > MAX_CAPTION:
        raise InputError(f"{row.image_id}: the caption is over the limit of {MAX_CAPTION} words")
    if max(map(len, sentences(row.given)), default=0) + len(row.control) > MAX_WORDS:
        raise InputError(f"{row.image_id}: with its control words, a sentence is over the limit of {MAX_WORDS} words")
    try:
        return slots_of(row.control)
    except InputError as error:
        raise InputError(f"{row.image_id}: {error}") from error


def spans(start: Start, apart: bool) -> list[range]:
    """The parts of a caption that are edited apart. One that is too long for the model is always cut."""
    if apart or len(start.words) > MAX_WORDS:
        return sentences(start.text)
    return [range(len(start.words))]


def from_caption(row: Row) -> Start:
    """The given caption, with each control word pinned where it stands, or else added. Held words are pinned too."""
    start = Start(row.given, words(row.given))
    x = start.words
    at = 0
    for slot, control in controls(row):
        [word] = words(control)
        if word in x[at:] and (not slot or x[slot - 1 : slot] == [word]):
            at = x.index(word, max(at, slot - 1)) + 1
        else:
            at = min(max(slot or MAX_CAPTION, at + 1), len(x) + 1)
            start.text = retype(start.text, [[Edit(INSERT, at - 1, control)]])
            x.insert(at - 1, word)
        start.pinned.add(at)
    found = marks(start.text)
    start.held = set(found.held) - start.pinned
    start.aside = set(found.aside) - start.pinned
    start.pinned |= start.held
    start.doubled = set(doubled(start.text)) - start.pinned
    return start
