"""From a look's doubts to changes: one at most in a sentence, each with the chance that it is right."""

from typing import NamedTuple

from decap.checking.looks import ONE_IN_TEN, Look
from decap.english.changes import Change, replaced, taken_out
from decap.english.forms import lemma
from decap.english.starts import Start
from noise import DELETE, REPLACE, Edit

WORTH_A_TRY = 0.03  # the chance of being wrong, were one caption in ten, from which a word's changes are weighed
OFFERED = 0.25  # the confidence from which a change is offered. Just below, one in five is a fix
MOST_SENTENCES = 10  # that are mended at a time: the most doubted ones
PEOPLE = frozenset("man woman boy girl guy lady gentleman male female child kid baby teenager adult person".split())
OF_PEOPLE = 0.3  # the most confidence in calling a person something else: a photo leaves gender and age in doubt


class Mend(NamedTuple):
    at: int  # the wrong word
    change: Change
    confidence: float  # that the word is wrong and the change puts it right, were one caption in ten wrong


def targets(look: Look, least: float = WORTH_A_TRY) -> list[int]:
    """Each sentence's most doubted word, where a change could be made or offered. The most doubted comes first."""
    chances = look.chances(ONE_IN_TEN)
    found = []
    for places in look.by_sentence():
        at = max(places, key=lambda at: 0 if at in look.start.held else chances[at])
        is_free = at not in look.start.pinned and not look.start.words[at - 1][0].isdigit()
        if is_free and chances[at] > least:
            found.append(at)
    return sorted(found, key=chances.__getitem__, reverse=True)[:MOST_SENTENCES]


def change_for(start: Start, edit: Edit) -> Change | None:
    """All the edits that this one takes, or None where the rules of English know of no safe way."""
    if edit.op == REPLACE:
        return replaced(start, edit.at, edit.word)
    if edit.op == DELETE:
        return taken_out(start, edit.at)
    return Change((edit,))


def mends(look: Look, caution: float) -> list[Mend]:
    """The likeliest change for each target, if it has a fair chance."""
    least = min(OFFERED, caution)
    chances = look.chances(ONE_IN_TEN)
    found = []
    for at in targets(look, min(WORTH_A_TRY, caution)):
        suspect = look.suspects[at]
        for edit in suspect.edits:
            change = change_for(look.start, edit)
            if change:
                confidence = chances[at] * edit.confidence if suspect.confidence is None else suspect.confidence
                if {lemma(look.start.words[at - 1]), lemma(edit.word or "")} <= PEOPLE:
                    confidence = min(confidence, OF_PEOPLE)
                found.append(Mend(at, change, confidence))
                break
    return [mend for mend in found if mend.confidence > least]
