"""What the reader's head is fitted on: right captions, each with twins that are wrong in one word.

A file of planted errors has a right caption a line, with its errors in braces:

    a {cat|dog|rabbit} on a bed{+ with a *ball}

"Dog" and "rabbit" are wrong in the place of "cat". " with a ball" is added, and its starred word is absent.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from decap.english.forms import lemma
from decap.english.retyping import retype
from decap.english.text import FUNCTION_WORDS, article_edits, words
from noise import DELETE, REPLACE, Edit

_BRACES = re.compile(r"\{([^{}]*)\}")
SWAPS = 4  # planted in a caption that has none of its own


class Twin(NamedTuple):
    caption: str
    at: int  # its wrong word, from 1
    op: str  # that puts it right


def _right(line: str) -> str:
    return _BRACES.sub(lambda braces: "" if braces[1].startswith("+") else braces[1].split("|")[0], line)


def _twin(caption: str, at: int, op: str, changed: Iterable[int]) -> Twin:
    """With "a" and "an" mended, or they would give the error away."""
    return Twin(retype(caption, [article_edits(words(caption), changed)]), at, op)


def planted(line: str) -> tuple[str, list[Twin]]:
    """A line's right caption, and its twins."""
    twins = []
    for braces in _BRACES.finditer(line):
        before, after = _right(line[: braces.start()]), _right(line[braces.end() :])
        first = len(words(before)) + 1
        if braces[1].startswith("+"):
            lead, _, rest = braces[1][1:].partition("*")
            twins.append(_twin(before + lead + rest + after, len(words(before + lead + "x")), DELETE, [first]))
        else:
            right, *wrongs = braces[1].split("|")
            for wrong in wrongs:
                new = [i for i, word in enumerate(words(wrong)) if lemma(word) not in map(lemma, words(right))]
                if new:
                    twins.append(_twin(before + wrong + after, len(words(before + "x")) + new[-1], REPLACE, [first]))
    return _right(line), [twin for twin in twins if twin.at <= len(words(twin.caption))]


class Swaps:
    """Plants errors in people's captions: the swaps that the lines make, in either direction."""

    def __init__(self, lines: Iterable[str]) -> None:
        pairs: Counter[tuple[str, str]] = Counter()
        for line in lines:
            for right, wrongs in re.findall(r"\{([a-z]+)\|([a-z|]+)\}", line.lower()):
                for wrong in wrongs.split("|"):
                    pairs.update([(right, wrong), (wrong, right)])
        self.others: dict[str, list[str]] = defaultdict(list)
        for (word, other), count in pairs.items():
            if count > 1 and FUNCTION_WORDS.isdisjoint([word, other]):  # one that was made once may suit nowhere else
                self.others[word].append(other)

    def twins(self, caption: str, said: set[str], rng: random.Random) -> list[Twin]:
        """No new word is among those `said` of the photo, as it might then be true."""
        true = set(map(lemma, said))
        twins = []
        for at, word in enumerate(words(caption), 1):
            absent = [other for other in self.others.get(word, []) if lemma(other) not in true]
            if absent:
                twins.append(_twin(retype(caption, [[Edit(REPLACE, at, rng.choice(absent))]]), at, REPLACE, [at]))
        return rng.sample(twins, min(SWAPS, len(twins)))
