"""Captions as words: splitting typed text, putting edits back into it as it was typed, and the vocabulary."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from noise import REPLACE, Edit, apply

MAX_WORDS = 100
SPECIALS = ["<pad>", "[START]", "<random>", "<unk>"]
PAD, START, RANDOM, UNKNOWN = range(len(SPECIALS))
GLUE = {*SPECIALS, *"a an the and or is are in on of with at to by his her its their".split()}  # words without content
LETTERS = r"[^\W_]+(?:[\u0300-\u036f]+[^\W_]*)*"  # with their accents, where those are typed as separate marks
WORD = re.compile(rf"({LETTERS}(?:[-'’]{LETTERS}|(?<=\d)[.,:]\d+)*|(?<=\w )['’]s\b)")


def words(text: str) -> list[str]:
    """The words as the model reads them: in lower case, without the punctuation around them."""
    return unicodedata.normalize("NFC", " ".join(WORD.findall(text))).lower().replace("’", "'").split()


def retype(text: str, steps: Sequence[Sequence[Edit]]) -> str:
    """Apply edits to a typed caption. Kept words keep their spelling, and punctuation stays with the word before it."""
    head, *parts = WORD.split(text)
    pieces = list(zip(parts[::2], [*parts[1:-1:2], " "], strict=True))  # (word, what follows it)
    capital = parts[0][0].isupper()
    for edits in steps:
        typed = []
        for edit in edits:
            word = edit.word and (edit.word.capitalize() if capital and edit.at == (edit.op == REPLACE) else edit.word)
            typed.append(edit._replace(word=(word, pieces[edit.at - 1][1] if edit.op == REPLACE else " ")))
        pieces = apply(pieces, typed)
    return head + "".join([part for piece in pieces for part in piece][:-1]) + parts[-1]


class Vocabulary:
    def __init__(self, counts: dict[str, int]) -> None:
        self.counts = counts  # how often training saw each word
        self.words = [*SPECIALS, *counts]
        self.ids = {word: i for i, word in enumerate(counts, len(SPECIALS))}

    def grown(self, captions: Iterable[Sequence[str]], min_count: int) -> "Vocabulary":
        """This vocabulary with the captions' new words at its end, so that the old words keep their numbers."""
        counts = Counter(self.counts)
        counts.update(word for caption in captions for word in caption)
        return Vocabulary({word: n for word, n in counts.items() if n >= min_count or word in self.ids})

    def encode(self, caption: Iterable[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in caption]
