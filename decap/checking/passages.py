"""A caption as the reader gets it: in passages of a few sentences, typed in one plain way whatever its author's."""

import re
from typing import NamedTuple

from decap.english.claims import marks
from decap.english.forms import stem
from decap.english.text import prose, sentences, typed_words, words

LONGEST = 70  # words in a passage, unless one sentence has more. The head was fitted on captions up to about that long

_PLAIN = str.maketrans("“”‘’", "\"\"''")


class Span(NamedTuple):
    """Of a word, in its passage's characters."""

    first: int
    end: int
    next_end: int  # of the word or the punctuation that follows. "Red" can't be judged before the reader has seen "bus"


class Passage(NamedTuple):
    text: str
    spans: dict[int, Span]  # by the word's position in the whole caption, from 1


def passages(caption: str) -> list[Passage]:
    """Without markup, and with capitals only for names and at the start of a sentence."""
    plain, places = prose(caption)
    typed, gaps = typed_words(plain)
    lower, held = words(plain), marks(caption).held
    groups: list[list[range]] = []
    for sentence in sentences(plain):
        if not groups or sentence.stop - groups[-1][0].start > LONGEST:
            groups.append([])
        groups[-1].append(sentence)

    found = []
    for group in groups:
        text = ""
        extents = {}
        for sentence in group:
            for i in sentence:
                word = typed[i] if places[i] in held else lower[i]
                if i == sentence.start:
                    word = word[0].upper() + word[1:]
                owner = word[:-2] if lower[i] == stem(lower[i]) + "'s" else word  # "'s" says nothing of the photo
                extents[places[i]] = len(text), len(text) + len(owner)
                text += word + (". " if i + 1 == sentence.stop else _tidied(gaps[i + 1]))
        ends = dict(extents.values())
        spans = {at: Span(first, end, ends.get(end + 1, end + 1)) for at, (first, end) in extents.items()}
        found.append(Passage(text.rstrip(), spans))
    return found


def _tidied(gap: str) -> str:
    gap = re.sub(r"\s+", " ", gap.translate(_PLAIN))
    return re.sub(r" (?=[,.;:!?])", "", gap)[:8] or " "


def up_to(whole: list[Passage], at: int, more: int = 0) -> Passage:
    """The passage of the word at `at`, as far as is needed to judge it and `more` words after it."""
    [passage] = [passage for passage in whole if at in passage.spans]
    kept = [place for place in passage.spans if place <= at + more]
    return Passage(passage.text[: passage.spans[kept[-1]].next_end], {place: passage.spans[place] for place in kept})
