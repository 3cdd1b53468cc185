"""Captions that are set aside before the model reads them (ours, not the paper's)."""

import re

from data import lacks_spaces
from decap.english.claims import asks_to_describe, marks, unseen
from decap.english.starts import Row, controls, from_caption
from decap.english.text import FUNCTION_WORDS, is_json, is_tag_list, prose, words
from decap.result import UNJUDGED, Result
from model import DECap

WRONG_SHARE = 0.1  # the suspicion of a caption that can't be judged, and the prior of release 0.2's judges

# A caption is a placeholder if it has one of these, and nothing else but the words that go with them.
_PLACEHOLDERS = set(
    """image images img photo photos picture pic untitled screenshot thumbnail file copy stock jpg jpeg png caption
    description alt text title placeholder preview content none null nil nan undefined unknown unavailable available
    found n na tbd tba todo error loading default missing enlarge attachment sorry copyright""".split()
)
_AROUND_THEM = set(
    """no not a an the this is was yet currently temporarily coming soon to be for of here goes your add enter insert
    click view provided given generated removed deleted failed added blocked may subject""".split()
)
# Function words of other languages in Latin letters, that English lacks.
_FOREIGN = set(
    """der das ein eine einer einem einen und mit auf im ist zwei el la los las un una unos con en del y sobre dos
    le les une des du et avec sur dans est deux il di che sul sulla su uno um uma com em na da een het op och ett
    med og av w z ve bir ile yang dan dengan de""".split()
)
_ENGLISH = set("the with and of this are there from".split())
_ENGLISH_ENDING = re.compile(r"[a-z]{3,}(?:ing|less|ness|ous|ed|ly|ful|ish)")


def can_edit(model: DECap, row: Row, steps: int | None) -> bool:
    """Whether it is English prose that claims something of the photo, or else plainly no caption, and so a mismatch."""
    controls(row)  # refuses a caption that is over the limits, before any rule reads it
    x = words(row.given)
    plain, _ = prose(row.given)
    if not x or is_tag_list(plain) or is_json(row.given) or lacks_spaces(plain):
        return False
    if not asks_to_describe(getattr(row, "question", "")):  # only a row from a chat has one
        return False
    if describes_nothing(row.given):
        return not steps

    silent = marks(row.given).aside | (set() if steps else unseen(x))
    said = [word for at, word in enumerate(x, 1) if at not in silent]
    if silent and FUNCTION_WORDS.issuperset(said):
        return False
    return _is_english(model, said, bool(steps))


def describes_nothing(text: str) -> bool:
    """Whether it is only such as a file's name, a link, a credit, a number, a refusal or "Image not available"."""
    labels = marks(text).labels
    said = {word for at, word in enumerate(words(text), 1) if at not in labels and not word.isdigit()}
    return not said or (bool(said & _PLACEHOLDERS) and said <= _PLACEHOLDERS | _AROUND_THEM)


def _is_english(model: DECap, x: list[str], if_unclear: bool) -> bool:
    """Where most words are outside the vocabulary, they may be rare ones. The signs of each language decide."""
    known = [word for word in x if word in model.vocabulary.ids]
    if len(known) >= len(x) / 2 and len(_FOREIGN.intersection(x)) < 2:
        return True
    foreign = sum(word in _FOREIGN or not word.isascii() for word in x)
    grammar = sum(word in _ENGLISH for word in x)
    if foreign > grammar:
        return False
    has_words = any(len(word) > 3 for word in known) or any(map(_ENGLISH_ENDING.fullmatch, x))
    return bool(grammar) or has_words or if_unclear


def left_unjudged(row: Row, steps: int | None) -> Result:
    start = from_caption(row)
    suspicion = None if steps else WRONG_SHARE  # as likely to be wrong as any caption that no one has read
    return Result(start.words, [], start.text, suspicion, UNJUDGED, unjudged=list(dict.fromkeys(start.words)))
