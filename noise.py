"""The four edit operations (paper, section 3.2): noising a caption, the targets that undo it, applying edits.

    python noise.py "a dog runs on the grass"

A noised caption x_t is a list in which a number i stands for the original word x_0[i], and a string is a random word.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from settings import Settings

OPS = KEEP, DELETE, INSERT, REPLACE = "KEEP", "DELETE", "INSERT", "REPLACE"
Noised = list[int | str]
Draw = Callable[[str, str, random.Random], str]  # (word on the left, word on the right, rng) -> a random word


class Edit(NamedTuple):
    op: str
    at: int  # words count from 1; 0 is [START], which takes only INSERT
    word: Any = None
    confidence: float = 1.0


def apply(x: Sequence, edits: Sequence[Edit]) -> list:
    """Apply one step's edits, at most one a position. A word without an edit is kept."""
    out = list(x)
    for op, at, word, _ in sorted(edits, key=lambda edit: -edit.at):  # from the right, so that positions hold
        if op == INSERT:
            out.insert(at, word)
        elif op == REPLACE:
            out[at - 1] = word
        elif op == DELETE:
            del out[at - 1]
    return out


def spell(x: Noised, x0: Sequence[str]) -> list[str]:
    return [x0[w] if isinstance(w, int) else w for w in x]


def schedule(t: int, k: int, s: Settings) -> tuple[float, float, float]:
    """α, β and γ of equation 5 at step t, for a caption of k words.

    Step 1 takes away one original word on average, and the other steps share the rest evenly. INSERT takes none
    away, so it gives way at step T, where α + β = 1 leaves nothing but random words.
    """
    lost = 1.0 if t == s.T else 1 / k if t == 1 else 1 / (s.T - t + 1)
    scale = lost / (s.alpha + s.beta)
    return s.alpha * scale, lost - s.alpha * scale, min(s.gamma * scale, 1 - lost)


def noising_edits(x: Noised, x0: Sequence[str], t: int, s: Settings, draw: Draw, rng: random.Random) -> list[Edit]:
    """The edits that take x_{t-1} to x_t (equation 4). A random word is never noised again."""
    alpha, beta, gamma = schedule(t, len(x0), s)
    edits = []
    for at, w in enumerate(x, 1):
        if isinstance(w, int) and (u := rng.random()) < alpha + beta + gamma:
            left, word, right = ["", *spell(x, x0), ""][at - 1 : at + 2]
            if u < alpha:
                edits.append(Edit(REPLACE, at, draw(left, right, rng)))
            elif u < alpha + beta:
                edits.append(Edit(DELETE, at))
            else:
                edits.append(Edit(INSERT, at, draw(word, right, rng)))
    return edits


def noise(x0: Sequence[str], t: int, s: Settings, draw: Draw, rng: random.Random) -> Noised:
    x: Noised = list(range(len(x0)))
    for step in range(1, t + 1):
        x = apply(x, noising_edits(x, x0, step, s, draw, rng))
    return x


def targets(x: Noised, k: int) -> list[Edit]:
    """The edits from x_t towards x_0, which has k words. Each new word is given as its index in x_0.

    Between two original words, random words are replaced by the missing ones from the left, and those left over are
    deleted. A word carries one operation, so a gap is filled by INSERT one word a step, once no random word is in it.
    """
    edits, anchor, missing = [], 0, 0  # the position of the last original word, and the index that should follow it
    for at, w in enumerate([*x, k], 1):
        if isinstance(w, int):
            for index, spare in enumerate(range(anchor + 1, at), missing):
                edits.append(Edit(REPLACE, spare, index) if index < w else Edit(DELETE, spare))
            if at == anchor + 1 and missing < w:
                edits.append(Edit(INSERT, anchor, missing))
            anchor, missing = at, w + 1
    return edits


def random_words(captions: Sequence[Sequence[str]], plausible: bool) -> Draw:
    """Where random words come from: evenly from all words, or as the captions use them beside the same neighbours.

    Even noise teaches a model that a rare or clumsy word is a wrong one. Real mistakes read well.
    """
    if not plausible:
        words = sorted({word for caption in captions for word in caption})
        return lambda left, right, rng: rng.choice(words)
    seen: dict[tuple, list[str]] = defaultdict(list)
    for caption in captions[:: len(captions) // 100_000 + 1]:  # a sample of a large set will do
        for left, word, right in zip(["", *caption], caption, [*caption[1:], ""], strict=False):
            for context in (left, right), (left,), ():
                seen[context].append(word)

    def draw(left: str, right: str, rng: random.Random) -> str:
        context = rng.choice([(left, right), (left, right), (left, right), (left,), ()])
        return rng.choice(seen.get(context) or seen.get((left,)) or seen[()])

    return draw


def common_length(a: Sequence[str], b: Sequence[str]) -> int:
    """The length of the longest common subsequence, with a row of the usual table held in the bits of one integer."""
    places: dict[str, int] = {}
    for i, word in enumerate(a):
        places[word] = places.get(word, 0) | 1 << i
    row = ones = (1 << len(a)) - 1
    for word in b:
        matches = row & places.get(word, 0)
        row = (row + matches | row - matches) & ones
    return len(a) - row.bit_count()


def ratio(a: Sequence[str], b: Sequence[str]) -> float:
    """The Levenshtein ratio (equation 8). With REPLACE costing 2, ldist counts the words that a and b don't share."""
    return 2 * common_length(a, b) / (len(a) + len(b)) if a or b else 1.0


def main() -> None:
    from show import marked

    parser = argparse.ArgumentParser(description="Print a caption's noising, and the targets that undo it.")
    parser.add_argument("caption")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    x0, s, rng = args.caption.split() or parser.error("the caption is empty"), Settings(), random.Random(args.seed)
    draw = random_words(["apple blue boat chair cloud jumps old quietly seven under window".split()], plausible=False)
    x: Noised = list(range(len(x0)))
    for t in range(1, s.T + 1):
        edits = noising_edits(x, x0, t, s, draw, rng)
        print(f"noise t={t:<2}", marked(spell(x, x0), edits))
        x = apply(x, edits)
    while edits := targets(x, len(x0)):
        print("target    ", marked(spell(x, x0), [e if e.word is None else e._replace(word=x0[e.word]) for e in edits]))
        x = apply(x, edits)
    print("x_0       ", marked(spell(x, x0), []))


if __name__ == "__main__":
    main()
