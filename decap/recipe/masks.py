"""Masked captions as writing meets them (ours, not the paper's): with masks to spare, and with words to mend.

The paper's noise leaves about as many random words as are missing. A model that learns from it alone fills every one,
with things that aren't there. And it takes each word that it has written to be right.
"""

import random
from collections.abc import Sequence

from noise import MASK, Draw, Noised, spell

ONE_MORE = 0.65  # the chance of each further spare mask at the end. Were all counts as likely, it would stop too soon
MOST_WITHIN = 3  # spare masks in a gap
WITHIN = 0.3  # the share of these examples that also have spare masks between their words, as control words do
OTHER_ARTICLE = dict(a="an", an="a")


def with_spare_masks(x: Noised, rng: random.Random) -> Noised:
    x = list(x)
    if rng.random() < WITHIN:
        gaps = [at for at, w in enumerate(x) if w != MASK]  # each is before a word
        for at in sorted(rng.sample(gaps, min(2, len(gaps))), reverse=True):
            x[at:at] = [MASK] * rng.randint(0, MOST_WITHIN)
    while rng.random() < ONE_MORE:
        x.append(MASK)
    return x


def with_slips(x: Noised, x0: Sequence[str], draw: Draw, rng: random.Random) -> Noised:
    """One word was written too soon: "a" for "an", a word that suits its neighbours, or one from elsewhere in x_0."""
    articles = [
        at for at, w in enumerate(x[:-1]) if isinstance(w, int) and x0[w] in OTHER_ARTICLE and x[at + 1] == w + 1
    ]
    if articles and rng.random() < 0.25:
        at = max(articles, key=lambda at: spell(x, x0)[at])  # "an" is the rarer, so it goes first
        return [*x[:at], OTHER_ARTICLE[spell(x, x0)[at]], *x[at + 1 :]]
    masks = [at for at, w in enumerate(x) if w == MASK]
    if not masks:
        return x
    at = rng.choice(masks)
    edged = ["", *spell(x, x0), ""]
    word = rng.choice(x0) if rng.random() < 0.3 else draw(edged[at], edged[at + 2], rng)
    return [*x[:at], word, *x[at + 1 :]]
