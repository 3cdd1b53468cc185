"""The four edit operations (paper, section 3.2): noising a caption, the targets that undo it, applying edits.

    python noise.py "a dog runs on the grass" --alpha 0.5 --beta 0.25 --gamma 0.25 --T 6

A noised caption x_t is a list in which a number i stands for the original word x_0[i], and a string is a random word.
"""

import argparse
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

Noised = list[int | str]
Draw = Callable[[str, str, random.Random], str]  # (word on the left, word on the right, rng) -> a random word


class Effect(NamedTuple):
    """Where an operation puts the word that it acts on, and a new word: so far to the right, or None for nowhere."""

    old: float | None
    new: float | None


KEEP, DELETE, INSERT, REPLACE = "KEEP", "DELETE", "INSERT", "REPLACE"
EFFECTS = {  # the model's head, the sampler and the trace all follow this table
    KEEP: Effect(old=0, new=None),
    DELETE: Effect(old=None, new=None),
    INSERT: Effect(old=0, new=0.5),  # between this word and the next
    REPLACE: Effect(old=None, new=0),
}
OPS = tuple(EFFECTS)
MASK = "<random>"  # ours: a random word that the model is told is one. A trace shows it as _


class Edit(NamedTuple):
    op: str
    at: int  # words count from 1; 0 is [START], which takes only INSERT
    word: Any = None
    confidence: float = 1.0


Trace = list[list[Edit]]  # what each step did to one caption


def apply(x: Sequence, edits: Sequence[Edit]) -> list:
    """Apply one step's edits, at most one a position. A word without an edit is kept."""
    placed: dict[float, Any] = dict(enumerate(x, 1))
    for edit in edits:
        effect = EFFECTS[edit.op]
        if edit.at > 0:
            old = placed.pop(edit.at)
            if effect.old is not None:
                placed[edit.at + effect.old] = old
        if effect.new is not None:
            placed[edit.at + effect.new] = edit.word
    return [placed[place] for place in sorted(placed)]


@dataclass
class Noise:
    T: int = 10  # noising steps
    alpha: float = 0.8  # REPLACE's share of the noise
    beta: float = 0.1  # DELETE's share
    gamma: float = 0.1  # INSERT's share


def spell(x: Noised, x0: Sequence[str]) -> list[str]:
    return [x0[w] if isinstance(w, int) else w for w in x]


def schedule(t: int, k: int, s: Noise) -> tuple[float, float, float]:
    """Equation 5: α, β and γ at step t, for a caption of k words.

    Step 1 takes away one original word on average, and the other steps share the rest evenly. INSERT takes none
    away, so it gives way at step T, where α + β = 1 leaves nothing but random words.
    """
    if t == s.T:
        lost = 1.0  # the share of the remaining original words that this step takes away
    elif t == 1:
        lost = 1 / k
    else:
        lost = 1 / (s.T - t + 1)
    scale = lost / (s.alpha + s.beta)
    alpha = s.alpha * scale
    beta = lost - alpha
    gamma = min(s.gamma * scale, 1 - lost)
    return alpha, beta, gamma


def noising_edits(x: Noised, x0: Sequence[str], t: int, s: Noise, draw: Draw, rng: random.Random) -> list[Edit]:
    """Equation 4: draw an edit for each word of x_{t-1}. Applying them gives x_t."""
    alpha, beta, gamma = schedule(t, len(x0), s)
    spelled = ["", *spell(x, x0), ""]
    edits = []
    for at, w in enumerate(x, 1):
        if isinstance(w, str):
            continue  # a random word is never noised again
        u = rng.random()
        if u < alpha:
            edits.append(Edit(REPLACE, at, draw(spelled[at - 1], spelled[at + 1], rng)))
        elif u < alpha + beta:
            edits.append(Edit(DELETE, at))
        elif u < alpha + beta + gamma:
            edits.append(Edit(INSERT, at, draw(spelled[at], spelled[at + 1], rng)))
    return edits


def noise(x0: Sequence[str], t: int, s: Noise, draw: Draw, rng: random.Random) -> Noised:
    """x_t: the caption after t steps of equation 4."""
    x: Noised = list(range(len(x0)))
    for step in range(1, t + 1):
        edits = noising_edits(x, x0, step, s, draw, rng)
        x = apply(x, edits)
    return x


def targets(x: Noised, k: int) -> list[Edit]:
    """E^G and C^G of equation 7: the edits from x_t towards x_0, which has k words. A new word is its index in x_0.

    Between two original words, random words are replaced by the missing ones from the left, and those left over are
    deleted. A word carries one operation, so a gap is filled by INSERT one word a step, once no random word is in it.
    """
    edits = []
    anchor = 0  # the position of the last original word
    expected = 0  # the index in x_0 that should follow it
    for at, w in enumerate([*x, k], 1):  # k stands for the caption's end
        if isinstance(w, str):
            continue
        spare = range(anchor + 1, at)  # the positions of the random words since the anchor
        missing = range(expected, w)  # the original words that belong there
        for place, index in zip(spare, missing, strict=False):
            edits.append(Edit(REPLACE, place, index))
        for place in spare[len(missing) :]:
            edits.append(Edit(DELETE, place))
        if missing and not spare:
            edits.append(Edit(INSERT, anchor, missing[0]))
        anchor = at
        expected = w + 1
    return edits


def random_words(captions: Sequence[Sequence[str]], frequent: bool) -> Draw:
    """Draws each word as often as the captions use it or, without `frequent`, all words evenly.

    The paper doesn't say how. Drawn evenly they are nearly all rare, so the model never learns that a common word can
    be wrong.
    """
    words = [word for caption in captions for word in caption]
    return partial(_draw, words if frequent else sorted(set(words)))


def _draw(words: list[str], left: str, right: str, rng: random.Random) -> str:
    return rng.choice(words)


def common_length(a: Sequence[str], b: Sequence[str]) -> int:
    """The length of the longest common subsequence, with a row of the usual table held in the bits of one integer."""
    places: dict[str, int] = {}
    for i, word in enumerate(a):
        places[word] = places.get(word, 0) | (1 << i)
    ones = (1 << len(a)) - 1
    row = ones
    for word in b:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & ones
    return len(a) - row.bit_count()


def ratio(a: Sequence[str], b: Sequence[str]) -> float:
    """Equation 8, the Levenshtein ratio. With REPLACE costing 2, ldist counts the words that a and b don't share."""
    total = len(a) + len(b)
    ldist = total - 2 * common_length(a, b)
    return (total - ldist) / total if total else 1.0


# Looking at it.

ANSI = {REPLACE: 34, DELETE: 31, INSERT: 35}  # blue, red and purple, as in the paper


def marked(x: Sequence[str], edits: Sequence[Edit]) -> str:
    """A caption with its edits, as in: a [cat>dog] [-sleeps] runs [+fast]."""
    shown = ["", *("_" if word == MASK else word for word in x)]
    for op, at, new, _ in edits:
        old = shown[at]
        marks = {REPLACE: f"[{old}>{new}]", DELETE: f"[-{old}]", INSERT: f"[+{new}]"}
        mark = marks.get(op, f"[{op} {old}]")
        if sys.stdout.isatty():
            mark = f"\033[{ANSI.get(op, 32)}m{mark}\033[0m"
        shown[at] = f"{old} {mark}" if op == INSERT else mark
    return " ".join(shown).strip()


def shown(x: Sequence[str], trace: Trace) -> str:
    """A line for the start, and one for each step's edits."""
    lines = [f"start   {marked(x, [])}"]
    for number, edits in enumerate(trace, 1):
        lines.append(f"step {number:<2} {marked(x, edits)}")
        x = apply(x, edits)
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a caption's noising, and the targets that undo it.")
    parser.add_argument("caption")
    parser.add_argument("--alpha", type=float, default=Noise.alpha, help="REPLACE's share of the noise")
    parser.add_argument("--beta", type=float, default=Noise.beta, help="DELETE's share")
    parser.add_argument("--gamma", type=float, default=Noise.gamma, help="INSERT's share")
    parser.add_argument("--T", type=int, default=Noise.T, help="noising steps")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    x0 = args.caption.split()
    if not x0 or not "".join(x0).isprintable():
        parser.error("the caption must be plain words")
    if not (1 <= args.T <= 1000 and args.alpha > 0 and args.beta >= 0 and args.gamma >= 0):
        parser.error("--T must be from 1 to 1000, --alpha above 0, and --beta and --gamma at least 0")
    s = Noise(args.T, args.alpha, args.beta, args.gamma)
    rng = random.Random(args.seed)
    draw = random_words(["apple blue boat chair cloud jumps old quietly seven under window".split()], frequent=False)

    x: Noised = list(range(len(x0)))
    for t in range(1, s.T + 1):
        edits = noising_edits(x, x0, t, s, draw, rng)
        print(f"noise t={t:<2}", marked(spell(x, x0), edits))
        x = apply(x, edits)

    edits = targets(x, len(x0))
    while edits:
        spelled = [edit if edit.word is None else edit._replace(word=x0[edit.word]) for edit in edits]
        print("target    ", marked(spell(x, x0), spelled))
        x = apply(x, edits)
        edits = targets(x, len(x0))
    print("x_0       ", marked(spell(x, x0), []))


if __name__ == "__main__":
    main()
