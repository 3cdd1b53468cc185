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
    """One mask is a word that was written too soon: it suits its neighbours, or stands elsewhere in the caption."""
    masks = [at for at, w in enumerate(x) if w == MASK]
    if not masks:
        return x
    at = rng.choice(masks)
    edged = ["", *spell(x, x0), ""]
    word = rng.choice(x0) if rng.random() < 0.3 else draw(edged[at], edged[at + 2], rng)
    return [*x[:at], word, *x[at + 1 :]]
